"""The ten workloads: the calls that everyone must make, and our planners' replies to each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.tools import BaseTool, tool

from benchmarks.race import world
from benchmarks.race.model import compact
from plan_and_execute.tools import calculator

Json = dict[str, Any]

QUERIES = list(world.FINDINGS)[:8]
CUSTOMERS = ["Alder Ltd", "Birch Ltd", "Cedar Ltd"]
FLAGGED = (
    "I went through the open invoices and found {count} that are for more than {amount} and over "
    "{days} days late. All of them are now flagged for the collections team to follow up."
)


@dataclass(frozen=True)
class Call:
    tool: BaseTool
    args: Json
    seconds: float
    result: Any
    least: str | None = None

    @property
    def gist(self) -> str:
        """The least of the result that a model must pass on: of a page, one sentence."""
        if self.least is not None:
            return self.least
        if self.tool.name == "search":
            return world.FINDINGS[self.args["query"]]
        return self.result if isinstance(self.result, str) else compact(self.result)

    @property
    def text(self) -> str:
        """The call, as briefly as Python can write it."""
        return f"{self.tool.name}({','.join(map(compact, self.args.values()))})"


@dataclass(frozen=True, kw_only=True)
class Workload:
    name: str
    task: str
    rounds: Sequence[Sequence[Call]]
    """A round's calls need only results of earlier rounds."""
    answer: str
    words: str = ""
    """The answer with a `{}` for each value, if code can fill it in."""
    plan: Json
    """Our planner's reply. It has an `answer` only where the results need no interpreting."""
    program: str
    """`ProgramPlanner`'s reply, likewise."""
    undeclared_plan: Json | None = None
    """Its reply, if another is better when the tools are not declared read-only."""
    reading: Json | None = None
    """The reply to our plan's agent step. A program asks for its values alone."""
    references: Sequence[Sequence[str]] = ()
    """For LLMCompiler: each call of each round after the first, as its plan can write it before
    any result is in. With none, it plans each round afresh."""

    @property
    def needs_reading(self) -> bool:
        """Whether a model must see results before the work can be finished."""
        return self.reading is not None or not self.words

    @property
    def calls(self) -> list[Call]:
        return [call for calls in self.rounds for call in calls]


def call(function: Callable[..., Any] | BaseTool, seconds: float, **args: Any) -> Call:
    called = function if isinstance(function, BaseTool) else tool(function)
    return Call(called, args, seconds, called.invoke(args))


def step(name: str, **args: Any) -> Json:
    return {"tool": name, "args": args}


def written_out(calls: Sequence[Call]) -> list[Json]:
    return [step(each.tool.name, **each.args) for each in calls]


def independent(steps: Sequence[Json]) -> list[Json]:
    return [steps[0], *({**each, "depends_on": []} for each in steps[1:])]


def answering(words: str, *values: str) -> str:
    """A program's last line."""
    text = words.format(*(f"{{{value}}}" for value in values))
    return f'answer(f"{text}")'


def exchange() -> Workload:
    rates = [call(world.exchange_rate, 0.5, currency=currency) for currency in ("USD", "EUR")]
    add = step("calculator", expression="100*${1}+50*${2}")
    words = (
        "At today's rates, one US dollar buys {} RMB and one euro buys {} RMB. Your 100 dollars "
        "and 50 euros together are therefore worth {} RMB, before any fees."
    )
    template = words.format("${1}", "${2}", "${3}")
    return Workload(
        name="exchange",
        task="How much are 100 USD and 50 EUR together, in RMB?",
        rounds=[rates, [call(calculator, 0, expression="100*7.25+50*7.85")]],
        answer=words.format(7.25, 7.85, 1117.5),
        words=words,
        plan={"steps": [*written_out(rates), add], "answer": template},
        undeclared_plan={"steps": [*independent(written_out(rates)), add], "answer": template},
        program='u=exchange_rate("USD")\ne=exchange_rate("EUR")\n'
        't=calculator(f"100*{u}+50*{e}")\n' + answering(words, "u", "e", "t"),
        references=[['calculator("100*$1+50*$2")']],
    )


def pipeline() -> Workload:
    fetch = call(world.fetch_orders, 0.5, month="2025-03")
    clean = call(world.clean_orders, 0.1, orders=fetch.result)
    daily = call(world.daily_revenue, 0.1, orders=clean.result)
    rank = call(world.rank_days, 0.1, revenue=daily.result)
    report = call(world.sales_report, 0.1, ranking=rank.result)
    words = (
        "Leaving out cancelled orders, the revenue for March 2025 comes to {} in all. The "
        "best day of the month was {}, and the day with the least was {}."
    )
    return Workload(
        name="pipeline",
        task="Give the revenue of March 2025, less cancelled orders, with its best and worst day.",
        rounds=[[fetch], [clean], [daily], [rank], [report]],
        answer=words.format(*report.result.values()),
        words=words,
        plan={
            "steps": [
                step("fetch_orders", month="2025-03"),
                step("clean_orders", orders="${1}"),
                step("daily_revenue", orders="${2}"),
                step("rank_days", revenue="${3}"),
                step("sales_report", ranking="${4}"),
            ],
            "answer": words.format("${5.total}", "${5.best}", "${5.worst}"),
        },
        program='r=sales_report(rank_days(daily_revenue(clean_orders(fetch_orders("2025-03")))))\n'
        + answering(words, "r.total", "r.best", "r.worst"),
        references=[
            [f"{each.tool.name}(${n})"] for n, each in enumerate([clean, daily, rank, report], 1)
        ],
    )


def wide() -> Workload:
    searches = [call(world.search, 0.6 + 1.8 * n / 7, query=q) for n, q in enumerate(QUERIES)]
    return Workload(
        name="wide",
        task="Should I replace my gas boiler with a heat pump? Research it from every side.",
        rounds=[searches],
        answer="Probably yes. It costs about 12,000 euros, less a grant of up to a third, works in "
        "frost and lasts twenty years, while gas gets dearer. Allow for two radiators.",
        plan={"steps": [{**step("search", query="${item}"), "for_each": QUERIES}]},
        undeclared_plan={"steps": independent(written_out(searches))},
        program="\n".join(each.text for each in searches),
    )


def read() -> Workload:
    cities = list(world.RENTS)
    searches = [
        call(world.search, 0.7 + 1.1 * n / 3, query=f"average rent in {city}")
        for n, city in enumerate(cities)
    ]
    words = (
        "The average monthly rent is {} euros in Lisbon, {} in Vienna, {} in Dublin and {} in "
        "Warsaw. One flat in each of the four would cost you {} euros a month."
    )

    def plan(searching: list[Json]) -> Json:
        fields = dict.fromkeys(cities, "number")
        reading = {"description": "Find each city's rent in euros", "tools": [], "returns": fields}
        rents = [f"${{{len(searching) + 1}.{city}}}" for city in cities]
        steps = [*searching, reading, step("calculator", expression="+".join(rents))]
        return {"steps": steps, "answer": words.format(*rents, f"${{{len(steps)}}}")}

    return Workload(
        name="read",
        task="What would a flat in each of Lisbon, Vienna, Dublin and Warsaw cost a month in all?",
        rounds=[searches, [call(calculator, 0, expression="1450+1100+2050+900")]],
        answer=words.format(*world.RENTS.values(), 5500),
        words=words,
        plan=plan([{**step("search", query="average rent in ${item}"), "for_each": cities}]),
        undeclared_plan=plan(independent(written_out(searches))),
        reading=world.RENTS,
        program=f'p=[search(f"average rent in {{c}}") for c in {compact(cities)}]\n'
        'r=ask("Find each city\'s rent in euros",p,returns=[int])\n'
        't=calculator("+".join(map(str,r)))\n'
        + answering(words, *(f"r[{n}]" for n in range(4)), "t"),
        references=[['calculator("sum of the rents",[$1,$2,$3,$4])']],
    )


def uneven() -> Workload:
    chains, steps = [], list[Json]()
    for slow, customer in enumerate(CUSTOMERS):
        seconds = [4 if depth == slow else 0.5 for depth in range(3)]
        order = call(world.latest_order, seconds[0], customer=customer)
        parcel = call(world.parcel_of, seconds[1], order=order.result)
        chains.append([order, parcel, call(world.track_parcel, seconds[2], code=parcel.result)])
        steps += [
            step("latest_order", customer=customer),
            step("parcel_of", order=f"${{{len(steps) + 1}}}"),
            step("track_parcel", code=f"${{{len(steps) + 2}}}"),
        ]
    return Workload(
        name="uneven",
        task="Do the latest parcels for Alder Ltd, Birch Ltd or Cedar Ltd need our attention?",
        rounds=list(zip(*chains, strict=True)),
        answer="One of the three parcels needs attention, because it is held at customs and may "
        "need papers from us. The carrier reports no trouble with either of the other two.",
        plan={"steps": steps},
        undeclared_plan={"steps": independent(steps)},
        program=f"[track_parcel(parcel_of(latest_order(c))) for c in {compact(CUSTOMERS)}]",
        references=[
            [f"{name}(${first + n})" for n in range(3)]
            for name, first in [("parcel_of", 1), ("track_parcel", 4)]
        ],
    )


def for_each() -> Workload:
    by_index = [step("get_weather", city=f"${{1[{n}]}}") for n in range(len(world.CITIES))]
    return Workload(
        name="for-each",
        task="Sum up today's weather at our 16 offices.",
        rounds=[
            [call(world.list_cities, 0.5)],
            [call(world.get_weather, 0.6, city=city) for city in world.CITIES],
        ],
        answer="It is a mixed day, from 8 C in Amsterdam to 24 C in Oslo. Four offices have sun "
        "and four are cloudy, four are windy, and it rains in Berlin, Dublin, Oslo and Vienna.",
        plan={
            "steps": [
                step("list_cities"),
                {**step("get_weather", city="${item}"), "for_each": "${1}"},
            ]
        },
        undeclared_plan={"steps": [step("list_cities"), *independent(by_index)]},
        program="[get_weather(c) for c in list_cities()]",
    )


def single() -> Workload:
    search = call(world.search, 1.0, query="why the Danube ferry is closed")
    return Workload(
        name="single",
        task="Why is the Danube ferry closed?",
        rounds=[[search]],
        answer="The ferry is closed because the water in the river is too high for it to cross "
        "safely. It is to stay closed until Friday, so plan on another route until then.",
        plan={"steps": written_out([search])},
        program=search.text,
    )


def filtering(amount: int = 500, days: int = 30) -> Workload:
    listing = call(world.open_invoices, 0.5)
    ids = [i["id"] for i in listing.result if i["amount"] > amount and i["days_late"] > days]
    words = FLAGGED.format(count="{}", amount=amount, days=days)
    chosen = f"[i.id for i in {{}} if i.amount>{amount} and i.days_late>{days}]"
    return Workload(
        name="filter",
        task=f"Flag the open invoices over {amount} that are more than {days} days late.",
        rounds=[[replace(listing, least=compact(ids))], [call(world.flag_invoices, 0.3, ids=ids)]],
        answer=words.format(len(ids)),
        words=words,
        plan={
            "steps": [
                step("open_invoices"),
                {"code": f"x={chosen.format('${1}')}\nflag_invoices(x)\nlen(x)"},
            ],
            "answer": words.format("${2}"),
        },
        program=f"x={chosen.format('open_invoices()')}\nflag_invoices(x)\n"
        + answering(words, "len(x)"),
    )


def branch() -> Workload:
    listing = call(world.overdue_invoices, 0.5)
    lookups = [call(world.get_customer, 0.4, name=i["customer"]) for i in listing.result]
    disputes = [each.result["in_dispute"] for each in lookups]
    effects = [
        call(world.open_ticket if is_disputed else world.send_reminder, 0.2, invoice=i["id"])
        for i, is_disputed in zip(listing.result, disputes, strict=True)
    ]
    words = (
        "I went through all {} overdue invoices. For the {} whose customer is in a dispute I "
        "opened a ticket, and each of the other customers has been sent a reminder."
    )
    acting = "for i,x in zip({},d):\n if x:open_ticket(i.id)\n else:send_reminder(i.id)\n"
    pairs = compact([[i["id"], i["customer"]] for i in listing.result])
    return Workload(
        name="branch",
        task="For each overdue invoice, open a ticket if the customer is in a dispute, and "
        "otherwise send a reminder.",
        rounds=[[replace(listing, least=pairs)], lookups, effects],
        answer=words.format(len(disputes), sum(disputes)),
        words=words,
        plan={
            "steps": [
                step("overdue_invoices"),
                {
                    "code": "d=[get_customer(i.customer).in_dispute for i in ${1}]\n"
                    f"{acting.format('${1}')}[len(d),sum(d)]"
                },
            ],
            "answer": words.format("${2[0]}", "${2[1]}"),
        },
        program="v=overdue_invoices()\nd=[get_customer(i.customer).in_dispute for i in v]\n"
        + acting.format("v")
        + answering(words, "len(d)", "sum(d)"),
    )


def pages() -> Workload:
    calls = [call(world.invoice_page, 0.4, cursor="start")]
    while cursor := calls[-1].result["next"]:
        calls.append(call(world.invoice_page, 0.4, cursor=cursor))

    def late(page: Call) -> int:
        return sum(invoice["days_late"] > 30 for invoice in page.result["invoices"])

    words = (
        "I read every page of this year's invoices and counted those that are more than 30 days "
        "past their due date. There are {} of them, so they are worth following up."
    )
    counting = (
        'n=0\nc="start"\nwhile c:\n p=invoice_page(c)\n'
        " n+=sum(i.days_late>30 for i in p.invoices)\n c=p.next\n"
    )
    return Workload(
        name="pages",
        task="How many of this year's invoices are more than 30 days late?",
        rounds=[[replace(page, least=f"{late(page)}, {page.result['next']}")] for page in calls],
        answer=words.format(sum(map(late, calls))),
        words=words,
        plan={"steps": [{"code": counting + "n"}], "answer": words.format("${1}")},
        program=counting + answering(words, "n"),
    )


WORKLOADS = [
    *(exchange(), pipeline(), wide(), read(), uneven(), for_each(), single()),
    *(filtering(), branch(), pages()),
]
