"""Planning with a model of a few billion parameters or fewer.

Such a model loses its way in numbered steps and references, but it has read a great deal of
Python. So it is asked for a comment and one expression, under a grammar built from the tools, and
we turn that into steps: each call becomes a tool step, and the arithmetic a call of the calculator.
"""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from plan_and_execute._agent.planning.small_compiler import Compiler, Result
from plan_and_execute._agent.planning.small_examples import EXAMPLES, INSTRUCTIONS, introduction
from plan_and_execute._agent.planning.small_functions import functions_of
from plan_and_execute._agent.planning.small_grammar import grammar
from plan_and_execute._core.errors import PlanError
from plan_and_execute._core.plan import Plan
from plan_and_execute._core.references import escape
from plan_and_execute._core.step import Step
from plan_and_execute._core.tool_spec import ToolSpec

_START = re.compile(r"\s*(?:#.*\n)?answer = ")
_REPLY = re.compile(_START.pattern + r'(?P<expression>.*)(?:\nprint\(f"(?P<sentence>.*)"\))?\s*')
_NUMBER = re.compile(r"\d+")
_FETCHES_DOCUMENT = re.compile(r"^q$|query|question|topic|url|path|file|input", re.IGNORECASE)
_MAX_REPLY = 20_000


@dataclass(frozen=True, slots=True)
class SmallRequest:
    system: str
    """Replaces the default instructions and the list of tools."""
    examples: list[tuple[str, str]]
    """Turns of a conversation, to be sent before the task."""
    options: dict[str, Any]
    """To be bound to the model call."""


def small_model_request(task: str, tools: Sequence[ToolSpec], *, first_id: int = 1) -> SmallRequest:
    """How to ask for a plan. The tools come last, so that a prompt cache serves all before."""
    functions = functions_of(tools).values()
    examples = [*EXAMPLES, introduction(map(str, functions))]
    options = {"extra_body": {"grammar": grammar(functions, task)}}
    return SmallRequest(INSTRUCTIONS, examples, options)


def tidy(reply: str, task: str, tools: Sequence[ToolSpec], *, first_id: int = 1) -> str:
    """The reply as a plan in JSON. One that is not an expression is left for the usual reader.

    Raises:
        PlanError: The expression is broken, or is not made of calls and arithmetic.
    """
    if not _START.match(reply):
        return reply
    parts = _REPLY.fullmatch(reply) if len(reply) <= _MAX_REPLY else None
    if parts is None:
        raise PlanError("The reply must be one expression, and at most one print after it.")
    compiler = Compiler(tools, first_id)
    try:
        value = compiler.value(ast.parse(parts["expression"], mode="eval").body)
    except PlanError:
        raise
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise PlanError(f"The expression cannot be read: {error}.") from None
    if first_id > 1 and not compiler.steps:
        return '{"steps": []}'  # After a failure, its own words would pass for an answer.
    answer = _answer(value, parts["sentence"], task, compiler.steps)
    return Plan(steps=compiler.steps, answer=answer).model_dump_json(exclude_defaults=True)


def _answer(value: Any, sentence: str | None, task: str, steps: Sequence[Step]) -> str | None:
    """The final answer, unless the results need interpreting, which is the summarizer's job."""
    if steps and not (isinstance(value, Result) and value.shape.kind in ("number", "text")):
        return None
    if steps and value.shape.kind == "text" and not value.path:
        # A look-up's own words are safer than a small model's retelling of them.
        return None if any(map(_FETCHES_DOCUMENT.search, steps[-1].args)) else str(value)
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    # The sentence was written before any result, so a number not from the task is made up.
    if sentence and set(_NUMBER.findall(sentence)) <= set(_NUMBER.findall(task)):
        before, found, after = sentence.partition("{answer}")
        return escape(before) + text + escape(after) if found else text
    return text
