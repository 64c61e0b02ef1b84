"""What the stored runs with code, lists, retries, turns and tables were asked to do.

A case names its story, and goes on with it. So a story that has been recorded must not change.
`shop.py` says what words such as `full`, `skip` and `edit` in an argument bring about.
"""

from textwrap import dedent

from plan_and_execute import Limits
from tests.corpus.shop import Story, Turn

CONFIRM = {"confirm": ["send", "pay", "file", "export"]}
NO_REPLAN = {"replan": "never"}


def python(text):
    return dedent(text).strip()


def call(tool, x=None, **fields):
    return {"tool": tool, **({} if x is None else {"args": {"x": x}}), **fields}


def code(text, **fields):
    return {"code": python(text), **fields}


def plan(*steps, first=1, answer=None):
    """Each step waits for the one before it."""
    return {
        "steps": [
            {"id": n, "depends_on": [n - 1] * (n > first), **step}
            for n, step in enumerate(steps, first)
        ],
        **({"answer": answer} if answer else {}),
    }


def given(*steps, answer=None, inputs=None, **fields):
    return Story(turns=[Turn(plan(*steps, answer=answer), inputs=inputs)], **fields)


def program(*texts, **fields):
    return Story([python(text) for text in texts], **fields)


CODE = {
    "straight": program(
        """
        cost = price("rose")
        note = ask("Write to #ann")
        receipt = pay("rose")
        sent = send(note)
        total = cost * 2
        last = send(f"{receipt.number}-{total}")
        answer(f"{sent} {last}")
        """,
        options={"approve": True, "confirm": ["pay"]},
    ),
    "overlap": program(
        """
        def worth(order):
            return price(order.customer) + price(f"tax-{order.id % 2}")

        worths = {order.customer: worth(order) for order in orders()}
        ranked = sorted(worths, key=lambda name: price(f"rank-{name}"))
        sent = []
        for name in ranked[:3]:
            sent.append(send(f"{name}-{worths[name]}"))
        answer(", ".join(sent))
        """,
        options=CONFIRM,
    ),
    "reads-between-effects": given(
        code("""
        seen = []
        for name in ["ann", "ann", "bo"]:
            seen.append([price("stock"), price("stock"), send(name)])
        seen
        """),
        answer="${1}",
    ),
    "paging": program(
        """
        n, numbers = 1, []
        while n:
            found = page(n)
            receipt = pay(found.names[0])
            numbers.append(send(receipt.number))
            n = found.next
        answer(" ".join(numbers))
        """,
        options={"confirm": ["send"]},
    ),
    "asks": program(
        """
        names = [order.customer for order in orders()][:3]
        sizes = [ask(f"Measure #{name}", returns={"size": int}).size for name in names]
        sent = [send(ask(f"Write to #{name}{size}")) for name, size in zip(names, sizes)]
        answer(" ".join(sent))
        """,
        options=CONFIRM,
    ),
    "ask-with-tools": given(
        code("""
        notes = [ask("Settle #ann", tools=["price", "pay", "send"])]
        notes.append(send(notes[0]))
        notes
        """),
        rounds={"Settle": [[("price", "a"), ("pay", "a"), ("pay", "b")], [("send", "c")]]},
        options={"confirm": ["pay"]},
    ),
    "clock-and-dice": given(
        code("""
        import random, time
        from datetime import datetime
        stamps = [datetime.now().isoformat(), str(time.time())]
        rolls = [random.randint(0, 10**9) for _ in stamps]
        [send(f"{stamp}-{roll}") for stamp, roll in zip(stamps, rolls)]
        """),
        options=CONFIRM,
    ),
    "clock-in-a-list": given(
        code("""
        import random, time
        [send(f"{name}-{time.time()}-{random.random()}") for name in ["ann", "bo", "cy"]]
        """),
        options=CONFIRM,
    ),
    "try-finally": given(
        code("""
        done = []
        switch("locked")
        try:
            for name in ["ann", "bad-bo", "cy"]:
                try:
                    done.append(send(f"{name}-{price(name)}"))
                except ValueError:
                    done.append(pay(f"refund-{len(done)}").number)
        finally:
            switch("open")
        done
        """),
        options=CONFIRM,
    ),
    "items-of-code": given(
        call("orders"),
        code(
            "[send(f'{name}-{price(name)}'), pay(name).number]",
            for_each="${1}",
            args={"name": "${item.customer}"},
        ),
        code("len(${2})"),
        options={"confirm": ["pay"]},
    ),
    "objects": given(
        code("""
        late = [order for order in orders() if order.status == "late"]
        late[1]["id"] = 30
        filed = [file(order) for order in late]
        (filed, late[0].due, pay(inputs.who).fee)
        """),
        inputs={"who": "ann"},
        options=CONFIRM,
    ),
    "question": program("""
        first = send("hello")
        colours = [ask_user(f"Which colour for {name}?") for name in ["ann", "bo"]]
        answer(send("-".join(colours)))
        """),
    "signed": given(
        code("[send(name) for name in ['ann', 'edit-bo', 'cy']]"),
        middleware=("signing",),
        options=CONFIRM,
    ),
    "copied": given(
        code("[send(name) for name in ['ann', 'bo']]"), middleware=("copying",), options=CONFIRM
    ),
    "reviewed": given(
        code("[send(f'{name}-{price(name)}') for name in ['ann', 'edit-bo']]"),
        middleware=("review",),
    ),
}

MIXED = ["ann", "skip-bo", "edit-cy", "ann", "di"]
LISTS = {
    "list-of-items": given(call("send", "${item}", for_each=MIXED), options=CONFIRM),
    "list-in-code": given(code(f"[send(name) for name in {MIXED}]"), options=CONFIRM),
    "list-in-a-reply": given(
        {"description": "Remind #all", "tools": ["send", "pay", "price"]},
        rounds={"Remind": [[("price", "a"), *[("send", x) for x in MIXED]], [("pay", "fee")]]},
        options=CONFIRM,
    ),
    "list-one-by-one": given(
        code("[send(f'{name}-{price(name)}') for name in ['skip-ann', 'edit-bo', 'cy']]"),
        one_by_one=True,
        options=CONFIRM,
    ),
    "list-of-signed-items": given(
        call("send", "${item}", for_each=MIXED[:3]), middleware=("signing",), options=CONFIRM
    ),
}

RETRIES = {
    "retry-tool": given(
        call("pay", "ann"),
        call("price", "full-rose"),
        call("send", "stuck-${2}"),
        call("send", "${1.number}"),
        answer="${4}",
        retries=3,
    ),
    "retry-items": given(
        call("send", "${item}", for_each=["ann", "edit-bo", "full-cy", "skip-di", "ed"]),
        retries=1,
        options=CONFIRM,
    ),
    "retry-agent": given(
        {"description": "Remind #all", "tools": ["send", "pay"]},
        rounds={"Remind": [[("pay", "ann")], [("send", "bo"), ("send", "full-cy")]]},
        retries=1,
        options={"confirm": ["send"]},
    ),
    "retry-code": program(
        """
        first = pay("fee")
        sent = [send(f"{name}-{price(name[-2:])}") for name in ["ann", "stuck-bo", "cy"]]
        answer(" ".join(sent))
        """,
        retries=2,
        options={"confirm": ["send"]} | NO_REPLAN,
    ),
    "retry-overlap": given(
        code("""
        pay("fee")
        costs = [price(name) for name in ["ann", "bo", "full-cy", "di"]]
        send(str(sum(costs)))
        """),
        retries=1,
    ),
    "retry-ask": given(
        code("[pay('fee').number, send(ask('Settle #ann', tools=['send']))]"),
        rounds={"Settle": [[("send", "ann")], [("send", "full-bo")]]},
        retries=1,
    ),
    "retry-refusal": given(
        code("[send(name) for name in ['ann', 'refuse-bo', 'cy']]"), retries=1, options=CONFIRM
    ),
    "retry-timeouts": given(
        code("[send(name) for name in ['ann', 'slow-bo', 'cy']]"),
        call("send", "slow-again"),
        retries=2,
    ),
    "retry-finally": given(
        code("""
        switch("locked")
        try:
            send("full-ann")
            pay("ann")
        finally:
            switch("open")
        """),
        retries=1,
        options={"confirm": ["pay"]},
        opens_only=True,
    ),
}

REPLANS = {
    "replan-from-code": program(
        """
        def greet(name):
            return send(f"{name}-{costs[name]}")

        costs = {order.customer: price(order.customer) for order in orders()}
        sent = [greet("ann")]
        replan(costs)
        """,
        """
        sent += [greet(name) for name in ["bo", "cy"]]
        answer(" ".join(sent))
        """,
        options=CONFIRM | {"approve": True},
    ),
    "replan-program": program(
        'sent = [send(name) for name in ["ann", "bo", "bad-cy"]]',
        """
        sent = [send(name) for name in ["ann", "bo", "cy", "di"]]
        answer(" ".join(sent))
        """,
        options=CONFIRM,
    ),
    "replan-steps-to-code": Story(
        [
            plan(call("pay", "ann"), call("send", "${item}", for_each=["bo", "bad-cy"])),
            plan(code("[pay('ann').number, send('bo'), send('cy'), send('di')]"), first=3),
        ],
        options={"approve": True},
    ),
    "replan-code-to-steps": Story(
        [
            plan(code("[send(name) for name in ['ann', 'bo', 'bad-cy']]")),
            plan(call("send", "${item}", for_each=["ann", "bo", "full-cy"]), first=2),
        ],
        middleware=("signing",),
        retries=1,
        options={"approve": True, "limits": Limits(max_replans=1)},
    ),
    "replan-undone": program(
        """
        states = [switch(x) for x in ["on", "off", "bad"]]
        answer(send(states[0]))
        """,
        """
        states = [switch(x) for x in ["on"]]
        answer(send(states[0]))
        """,
    ),
}

PRICED = [call("pay", "ann"), call("price", "rose"), code("${2} * 2")]
REPRICED = [PRICED[0], call("price", "tulip"), PRICED[2], call("send", "${3}")]
TURNS = {
    "thread-of-plans": Story(
        [
            plan(call("orders"), call("pay", "${inputs.who}"), answer="${2.number}"),
            plan(call("send", "${1[1].customer}-${2.number}"), first=3, answer="${3}"),
            plan(call("pay", "${inputs.who}"), call("send", "${3}"), first=4, answer="${5}"),
        ],
        [Turn(inputs={"who": "ann"}), Turn(), Turn()],
        thread="ann",
        options={"confirm": ["send"]},
    ),
    "thread-of-programs": program(
        """
        import random

        def greet(name):
            return send(f"{name}-{costs[name]}")

        costs = {order.customer: price(order.customer) for order in orders()}
        ticket, note = random.randint(0, 10**9), ask("Write to #all")
        sent = [greet("ann")]
        answer(sent[0])
        """,
        """
        sent += [greet(name) for name in ["bo", "cy"]]
        costs["ed"] = ticket
        answer(" ".join(sent))
        """,
        'answer(f"{len(sent)} {note} " + greet("ed"))',
        turns=[Turn()] * 3,
        thread="bo",
        options=CONFIRM,
    ),
    "after-decisions": program(
        "sent = [send(name.lower()) for name in ['skip-Ann', 'edit-Bo', 'full-Cy']]",
        "answer(pay(f'{sent[0] is None}-{sent[1]}-{len(sent[2])}').number)",
        turns=[Turn(), Turn(follows="after")],
        retries=1,
        options=CONFIRM | NO_REPLAN,
    ),
    "after-a-replan": program(
        "costs = [price(name) for name in ['ann', 'bo']]\npay('fee')\nreplan(costs)",
        "receipts = [pay(str(cost)) for cost in costs]\nanswer(len(receipts))",
        "answer(send(f'{receipts[1].number}-{sum(costs)}'))",
        turns=[Turn(), Turn(follows="after")],
    ),
    "after-a-failure": Story(
        turns=[
            Turn(plan(call("pay", "ann"), call("price", "bad-rose"))),
            Turn(plan(call("send", "${1.number}"), first=3, answer="${3}"), "after"),
        ],
        options={"confirm": ["send"]},
    ),
    "reuse": Story(
        turns=[
            Turn(plan(*PRICED, answer="${3}")),
            Turn(plan(*REPRICED, answer="${4}"), "reuse"),
            Turn(plan(*REPRICED, call("pay", "${4}"), answer="${5.number}"), "reuse"),
        ],
        options={"confirm": ["send"]},
    ),
    "reuse-code-in-a-thread": Story(
        turns=[
            Turn(plan(code("[pay(name).number for name in ['ann', 'bo']]"), call("send", "bad"))),
            Turn(
                plan(
                    code("[pay(name).number for name in ['ann', 'bo']]"),
                    call("send", "${item}", for_each="${1}"),
                ),
                "reuse",
            ),
            Turn(plan(call("send", "${2[1]}"), first=3, answer="${3}")),
        ],
        thread="cy",
        options={"confirm": ["send"]},
    ),
}


def table_story(name):
    return given(
        call("sales", name),
        code("""
        rows = ${1}
        north = [row for row in rows[:4] if row.region == "north"]
        [send(f"{len(rows)}-{row.day}-{rows[-1].units}-{row.share}") for row in north]
        """),
        {"tool": "export", "args": {"rows": "${1}"}},
        options={"confirm": ["send"]},
    )


TABLES = {
    **{name: table_story(name) for name in ("pandas", "polars", "large-pandas", "large-polars")},
    "tables-in-a-thread": program(
        """
        small, large = [sales(name) for name in ["polars", "large-pandas"]]
        answer(len(small) + len(large))
        """,
        """
        done = [export(rows) for rows in [small, large]]
        answer(send(f"{large[4099].units}-{small[1].region}"))
        """,
        turns=[Turn()] * 2,
        thread="di",
        options={"confirm": ["send"]},
    ),
}

STORIES = CODE | LISTS | RETRIES | REPLANS | TURNS | TABLES
