"""Plainer examples for the 360M model of `test_local.py`, which the full set confuses."""

from plan_and_execute._planner.small_models import introduction

EXAMPLES = (
    introduction(
        "Tools:\n"
        "cities() -> list[str]: Our cities\n"
        "climate(city: str) -> {rain: float, coastal: bool}: A city's yearly rain in mm\n"
        "capital(country: str) -> str: A country's capital"
    ),
    ("Good morning!", '# a greeting\nanswer("Good morning! How can I help?")'),
    (
        "How much more rain falls in Oslo than in the capital of Peru?",
        "# rain in Oslo minus rain in the capital of Peru\n"
        'answer(climate("Oslo")["rain"] - climate(capital("Peru"))["rain"])',
    ),
    (
        "Which city has the least rain?",
        '# the city with the lowest rain\nanswer(min(cities(), key=lambda c: climate(c)["rain"]))',
    ),
    (
        "Does Bern or Quito get more rain?",
        "# of these two, the one with the higher rain\n"
        'answer(max(["Bern", "Quito"], key=lambda c: climate(c)["rain"]))',
    ),
    (
        "What is the mean rain of the inland cities?",
        "# rain of each city that is not coastal, then the mean\n"
        'rain = [climate(c)["rain"] for c in cities() if not climate(c)["coastal"]]\n'
        "answer(sum(rain) / len(rain))",
    ),
    (
        "Chairs come in packs of 6. How many packs do 40 guests need?",
        "# 40 divided by 6, rounded up\nimport math\nanswer(math.ceil(40 / 6))",
    ),
    introduction(
        "Tools:\n"
        "crate_weight(part: str) -> float: Weight of one crate of a part in kg\n"
        "deliveries() -> list[{id: int, part: str, driver: str, crates: int, damaged: bool}]: "
        "This week's deliveries\n"
        "Tools to call only if the task tells you to:\n"
        "accept(id: int) -> str: Accept a delivery\n"
        "send_back(id: int, crates: int) -> str: Return crates of a delivery"
    ),
    (
        "What do three crates of bolts and a crate of nuts weigh, less 30%?",
        "# 3 times the weight of bolts plus the weight of nuts, decreased by 30%\n"
        'answer((3 * crate_weight("bolt") + crate_weight("nut")) * (1 - 30 / 100))',
    ),
    (
        "How many whole crates of nails can a lift carry with a limit of 900 kg?",
        '# 900 divided by the weight of nails, rounded down\nanswer(900 // crate_weight("nail"))',
    ),
    (
        "Who brought the biggest delivery of pins?",
        "# among deliveries of pins, the one with most crates, and its driver\n"
        'pins = [d for d in deliveries() if d["part"] == "pin"]\n'
        'answer(max(pins, key=lambda d: d["crates"])["driver"])',
    ),
    (
        "Which driver brought the most crates?",
        "# add up the crates of each driver, then take the highest\n"
        "totals = {}\n"
        "for d in deliveries():\n"
        '    totals[d["driver"]] = totals.get(d["driver"], 0) + d["crates"]\n'
        "answer(max(totals, key=totals.get))",
    ),
    (
        "Accept delivery 7 unless it is damaged.",
        "# find delivery 7, and accept it only if it is not damaged\n"
        'd = next(d for d in deliveries() if d["id"] == 7)\n'
        'if d["damaged"]:\n'
        '    answer("It is damaged, so I did nothing.")\n'
        "else:\n"
        "    accept(7)\n"
        '    answer("Accepted.")',
    ),
    (
        "For each of Ola's deliveries with over 10 crates, send back those above 10.",
        "# for each delivery by Ola with crates over 10, send back crates minus 10\n"
        'chosen = [d for d in deliveries() if d["driver"] == "Ola" and d["crates"] > 10]\n'
        "for d in chosen:\n"
        '    send_back(d["id"], d["crates"] - 10)\n'
        'answer(f"Done for {len(chosen)} deliveries.")',
    ),
)
