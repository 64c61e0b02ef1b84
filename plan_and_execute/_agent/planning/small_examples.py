"""What a small model is shown before the task. Each word here delays its first reply."""

from collections.abc import Iterable

INSTRUCTIONS = (
    "Answer each question with one Python expression, after a comment on how to calculate it. "
    "Call the given functions to get facts. Never guess a fact."
)


def introduction(functions: Iterable[str]) -> tuple[str, str]:
    """The turn that says which functions the questions after it may use."""
    return "Functions:\n" + ("\n".join(functions) or "none"), "Ready."


def _example(question: str, idea: str, expression: str, sentence: str = "") -> tuple[str, str]:
    printed = f'\nprint(f"{sentence}")' if sentence else ""
    return question, f"# {idea}\nanswer = {expression}{printed}"


EXAMPLES = (
    introduction(
        [
            "rainfall(city: str) -> float  # Yearly rain in mm",
            'summit(mountain: str) -> {"height": float, "country": str}  # Facts about a mountain',
            "capital(country: str) -> str  # A country's capital",
        ]
    ),
    _example("Good morning!", "a greeting", '"Good morning! How can I help?"'),
    _example(
        "How much more rain falls in Oslo than in Lima?",
        "rain in Oslo minus rain in Lima",
        'rainfall("Oslo") - rainfall("Lima")',
        "Oslo gets {answer} mm more.",
    ),
    _example(
        "How much rain falls in the capital of Kenya?",
        "rain in the capital of Kenya",
        'rainfall(capital("Kenya"))',
        "It gets {answer} mm.",
    ),
    _example(
        "Chairs come in packs of 6. How many packs do 40 guests need?",
        "40 divided by 6, rounded up",
        "ceil(40 / 6)",
        "They need {answer} packs.",
    ),
    _example("Where is Etna?", "country of Etna", 'summit("Etna")["country"]'),
    _example(
        "What is the mean height of Etna and Fuji?",
        "height of Etna plus height of Fuji, divided by 2",
        '(summit("Etna")["height"] + summit("Fuji")["height"]) / 2',
        "It is {answer} m.",
    ),
    introduction(
        [
            "crate_weight(part: str) -> float  # Weight of one crate of a part in kg",
            "crates_stored(part: str) -> float  # How many crates of a part are stored",
        ]
    ),
    _example(
        "How heavy are all the stored screws?",
        "crates of screws times the weight of screws",
        'crates_stored("screw") * crate_weight("screw")',
        "They weigh {answer} kg.",
    ),
    _example(
        "What do three crates of bolts and a crate of nuts weigh?",
        "3 times the weight of bolts plus the weight of nuts",
        '3 * crate_weight("bolt") + crate_weight("nut")',
        "They weigh {answer} kg.",
    ),
    _example(
        "How many crates of hinges remain after losing 30%?",
        "crates of hinges, decreased by 30%",
        'crates_stored("hinge") * (1 - 30 / 100)',
        "{answer} crates remain.",
    ),
    _example(
        "A van takes 500 kg. I load 4 crates of pins. How much more can it take?",
        "500 minus 4 times the weight of pins",
        '500 - 4 * crate_weight("pin")',
        "It can take {answer} kg more.",
    ),
    _example(
        "How many whole crates of nails can a lift carry with a limit of 900 kg?",
        "900 divided by the weight of nails, rounded down",
        'floor(900 / crate_weight("nail"))',
        "It can carry {answer} crates.",
    ),
)
