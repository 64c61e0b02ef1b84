"""How the embedded model is asked for a program. Its server is llama.cpp's."""

from dataclasses import replace
from typing import Any

from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._models.replies import model_hints
from plan_and_execute._planner import prompts, small_examples, tiny_examples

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


def examples_for(model: Any) -> tuple[tuple[str, str], ...]:
    return tiny_examples.EXAMPLES if model_hints(model).get("tiny") else small_examples.EXAMPLES


def held_to_programs(model: Any, *, is_second_try: bool) -> Any:
    return model.bind(extra_body={"grammar": _GRAMMAR}, **(_SECOND_TRY if is_second_try else {}))


def describe_run(settings: RunSettings) -> str:
    """With no calculator, since a small model would put its Python into the expression."""
    tools = settings.tools and tuple(t for t in settings.tools if t.name.lower() != "calculator")
    return prompts.describe_run_in_python(replace(settings, tools=tools), marks_effects=True)
