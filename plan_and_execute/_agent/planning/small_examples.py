"""What a small model is shown before the task. Each word here delays its first reply."""

INSTRUCTIONS = (
    "Answer each question with a short Python program, after a comment on how to work it out. "
    "Call the given tools to get facts. Never define a tool, and never guess a fact."
)


def introduction(tools: str) -> tuple[str, str]:
    """The turn that says which tools the questions after it may use."""
    return tools, "Ready."


EXAMPLES = (
    introduction(
        "Tools:\n"
        "rainfall(city: str) -> float: Yearly rain in mm\n"
        "summit(mountain: str) -> {height: float, country: str}: Facts about a mountain\n"
        "capital(country: str) -> str: A country's capital"
    ),
    ("Good morning!", '# a greeting\nanswer("Good morning! How can I help?")'),
    (
        "How much more rain falls in Oslo than in Lima?",
        '# rain in Oslo minus rain in Lima\nanswer(rainfall("Oslo") - rainfall("Lima"))',
    ),
    (
        "How much rain falls in the capital of Kenya?",
        '# rain in the capital of Kenya\nanswer(rainfall(capital("Kenya")))',
    ),
    (
        "Chairs come in packs of 6. How many packs do 40 guests need?",
        "# 40 divided by 6, rounded up\nimport math\nanswer(math.ceil(40 / 6))",
    ),
    ("Where is Etna?", '# country of Etna\nanswer(summit("Etna")["country"])'),
    (
        "What is the mean height of Etna and Fuji?",
        "# height of Etna plus height of Fuji, divided by 2\n"
        'answer((summit("Etna")["height"] + summit("Fuji")["height"]) / 2)',
    ),
    introduction(
        "Tools:\n"
        "crate_weight(part: str) -> float: Weight of one crate of a part in kg\n"
        "crates_stored(part: str) -> float: How many crates of a part are stored\n"
        "deliveries() -> list[{part: str, crates: int}]: This week's deliveries"
    ),
    (
        "How heavy are all the stored screws?",
        "# crates of screws times the weight of screws\n"
        'answer(crates_stored("screw") * crate_weight("screw"))',
    ),
    (
        "What do three crates of bolts and a crate of nuts weigh?",
        "# 3 times the weight of bolts plus the weight of nuts\n"
        'answer(3 * crate_weight("bolt") + crate_weight("nut"))',
    ),
    (
        "How many deliveries had more than 10 crates?",
        "# count the deliveries with crates over 10\n"
        'answer(len([d for d in deliveries() if d["crates"] > 10]))',
    ),
    (
        "How many crates of hinges remain after losing 30%?",
        '# crates of hinges, decreased by 30%\nanswer(crates_stored("hinge") * (1 - 30 / 100))',
    ),
    (
        "A van takes 500 kg. I load 4 crates of pins. How much more can it take?",
        '# 500 minus 4 times the weight of pins\nanswer(500 - 4 * crate_weight("pin"))',
    ),
    (
        "How many whole crates of nails can a lift carry with a limit of 900 kg?",
        '# 900 divided by the weight of nails, rounded down\nanswer(900 // crate_weight("nail"))',
    ),
)
