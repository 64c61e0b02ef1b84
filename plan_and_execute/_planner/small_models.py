"""How a small embedded model is asked for a program. Its server is llama.cpp's.

Each word of the instructions and the examples delays its first reply.
"""

from dataclasses import replace
from typing import Any

from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._models.prefixes import FIXED
from plan_and_execute._planner import prompts

INSTRUCTIONS = (
    "Do each task with a short Python program, after a comment on how. "
    "Call the given tools to get facts. Never define a tool, and never guess a fact. "
    "Keep every condition of the task, and add none."
)

# Left free, a small model goes on after its answer, with notes and second thoughts that take
# longer than the program. So: one comment, lines of code, and nothing after `answer(...)`.
# Nor may a line in a loop answer, which would leave out the loop's other turns.
_GRAMMAR = r"""
root ::= "# " [^\n]{1,200} ("\n" (loop | block))* ("\n" ("answer(" code)?)?
loop ::= "for " code ("\n" " "+ (start | "for ") code)+
block ::= start code ("\n" " "+ (start | "for " | "answer(") code)*
start ::= [^af #`"'\n] | not-for | not-answer
not-for ::= "f" [^o\n] | "fo" [^r\n] | "for" [^ \n]
not-answer ::= "a" [^n\n] | "an" [^s\n] | "ans" [^w\n] | "answer" [^(\n]
code ::= ([^#`"'\n] | "\"" ([^"\\\n] | "\\" [^\n])* "\"" | "'" ([^'\\\n] | "\\" [^\n])* "'")*
"""
_SECOND_TRY = {"temperature": 0.7, "seed": 0}
"""At temperature 0, a model that is asked to mend a program writes the same one again."""


def held_to_programs(model: Any, *, is_second_try: bool) -> Any:
    """For a request that begins with `INSTRUCTIONS` and `EXAMPLES`, which the server may keep."""
    body = {"grammar": _GRAMMAR, FIXED: 1 + 2 * len(EXAMPLES)}
    return model.bind(extra_body=body, **(_SECOND_TRY if is_second_try else {}))


def describe_tools(settings: RunSettings) -> str:
    """With no calculator, since a small model would put its Python into the expression."""
    tools = settings.tools and tuple(t for t in settings.tools if t.name.lower() != "calculator")
    return prompts.describe_tools(replace(settings, tools=tools), True, marks_effects=True)


def introduction(tools: str) -> tuple[str, str]:
    """The turn that says which tools the questions after it may use."""
    return tools, "Ready."


EXAMPLES = (
    introduction(
        "Tools:\n"
        "cities() -> list[str]: Our cities\n"
        "city_facts(city: str) -> {rain: float, coastal: bool, zone: str}: Yearly rain is in mm\n"
        "capital(country: str) -> str: A country's capital\n"
        "Tools to call only if the task tells you to:\n"
        "warn(city: str) -> str: Send a flood warning"
    ),
    ("Good morning!", '# a greeting\nanswer("Good morning! How can I help?")'),
    (
        "How much more rain falls in Oslo than in the capital of Peru?",
        "# rain in Oslo minus rain in the capital of Peru\n"
        'answer(city_facts("Oslo")["rain"] - city_facts(capital("Peru"))["rain"])',
    ),
    (
        "Which cities are inland?",
        "# inland: coastal is false. Then list them\n"
        'answer([c for c in cities() if not city_facts(c)["coastal"]])',
    ),
    (
        "Warn Lima if it is inland.",
        "# look up Lima alone. Inland: coastal is false. Only then warn it\n"
        'if not city_facts("Lima")["coastal"]:\n'
        '    warn("Lima")\n'
        'answer("Done.")',
    ),
    (
        "Warn the coastal cities in the tropics.",
        "# coastal: coastal is true. In the tropics: zone is tropics. Then warn each\n"
        "done = []\n"
        "for c in cities():\n"
        "    facts = city_facts(c)\n"
        '    if facts["coastal"] and facts["zone"] == "tropics":\n'
        "        warn(c)\n"
        "        done.append(c)\n"
        'answer(f"Done for {len(done)}.")',
    ),
    introduction(
        "Tools:\n"
        "parts(): Gives the names of the parts\n"
        "crate_weight(part: str): Gives the weight of one crate of a part in kg"
    ),
    (
        "What do three crates of bolts and a crate of nuts weigh, less 30%?",
        "# 3 times the weight of bolts plus the weight of nuts, decreased by 30%\n"
        'answer((3 * crate_weight("bolt") + crate_weight("nut")) * (1 - 30 / 100))',
    ),
    (
        "Are pins or screws heavier?",
        "# of these two, the one with the higher weight\n"
        'answer(max(["pin", "screw"], key=lambda p: crate_weight(p)))',
    ),
    (
        "How many parts weigh under 50 kg a crate?",
        "# under 50 kg: crate_weight is below 50. Then count them\n"
        "answer(len([p for p in parts() if crate_weight(p) < 50]))",
    ),
    (
        "Chairs come in packs of 6. How many packs do 40 guests need?",
        "# 40 divided by 6, rounded up\nimport math\nanswer(math.ceil(40 / 6))",
    ),
    introduction(
        "Tools:\n"
        "deliveries(dock: str) -> list[{id: int, driver: str, crates: int, dents: int}]: "
        "The deliveries at a dock\n"
        "rating(driver: str) -> float: A driver's rating\n"
        "Tools to call only if the task tells you to:\n"
        "accept(id: int) -> str: Accept a delivery\n"
        "send_back(id: int, crates: int) -> str: Return crates of a delivery"
    ),
    (
        "Who has a delivery of at least 5 crates at dock A?",
        "# at least 5: crates is 5 or more. Then list their drivers\n"
        'answer([d["driver"] for d in deliveries("A") if d["crates"] >= 5])',
    ),
    (
        "Which is Ola's biggest delivery at dock B?",
        "# Ola's: driver is Ola. Then the one with the most crates, and its id\n"
        'chosen = [d for d in deliveries("B") if d["driver"] == "Ola"]\n'
        'answer(max(chosen, key=lambda d: d["crates"])["id"])',
    ),
    (
        "Which driver brought the most crates to dock B?",
        "# add up the crates of each driver, then take the highest\n"
        "totals = {}\n"
        'for d in deliveries("B"):\n'
        '    totals[d["driver"]] = totals.get(d["driver"], 0) + d["crates"]\n'
        "answer(max(totals, key=totals.get))",
    ),
    (
        "Accept the smallest undamaged delivery at dock C.",
        "# undamaged: dents is 0. Smallest: the fewest crates. Then accept it\n"
        'chosen = [d for d in deliveries("C") if d["dents"] == 0]\n'
        'd = min(chosen, key=lambda d: d["crates"])\n'
        'accept(d["id"])\n'
        'answer("Accepted.")',
    ),
    (
        "Accept delivery 7 at dock A, unless it is dented.",
        "# find delivery 7 by its id alone. Unless dented: accept it only if not dented\n"
        'd = next(d for d in deliveries("A") if d["id"] == 7)\n'
        'if not d["dents"]:\n'
        '    accept(d["id"])\n'
        '    answer("Accepted.")\n'
        "else:\n"
        '    answer("I did nothing.")',
    ),
    (
        "At dock B, send back any crates above 10, and accept the other deliveries.",
        "# above 10: crates is above 10, so send back crates minus 10. The others: accept\n"
        'for d in deliveries("B"):\n'
        '    if d["crates"] > 10:\n'
        '        send_back(d["id"], d["crates"] - 10)\n'
        "    else:\n"
        '        accept(d["id"])\n'
        'answer("Done.")',
    ),
)
