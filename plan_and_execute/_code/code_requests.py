"""What a request from code means: the small job that answers it, and the way back for a result."""

import ast
import builtins
import random
import re
import secrets
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime
from typing import Any

from plan_and_execute._code.crossing import Crossed
from plan_and_execute._code.session import Finished, Request, Session
from plan_and_execute._engine.jobs import EarlierCode, Failure, StepJob, ToolResult, Transcript
from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._engine.shortening import Shortener
from plan_and_execute._engine.step_inputs import room_for_turn, task_line
from plan_and_execute._plan.arguments import fit_arguments, shape_problems
from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.limits import Limits
from plan_and_execute._plan.python.library import ASK, LIBRARY_ERRORS
from plan_and_execute._plan.python.scope import functions_of, named_arguments, outline
from plan_and_execute._plan.python.syntax import literal
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.values.blocks import media_in
from plan_and_execute._plan.values.text import listed
from plan_and_execute._runtime.failures import FailureError

SLEEP, SEED = "time.sleep", "os.urandom"
_CLOCK_READINGS_PER_ITEM = 10
_IN_A_PRINTED_DICT = "': None"


def overlapping(settings: RunSettings) -> frozenset[str]:
    """The tools, and `ask`, whose calls may be made ahead of their turn."""
    asks = () if settings.has_effects(Step(id=0, tools=[])) else (ASK,)
    return settings.read_only.difference(settings.confirm).union(asks)


def tools_in(request: Request) -> list[str]:
    """What a call may call: its tool, or `ask` and the tools that it is lent."""
    return [request.name, *map(str, request.given[1]["tools"] if request.kind == "ask" else ())]


def is_effect(request: Request, settings: RunSettings) -> bool:
    harmless = settings.read_only | (overlapping(settings) & {ASK})
    return request.kind != "system" and not harmless.issuperset(tools_in(request))


def may_overlap(request: Request, settings: RunSettings) -> bool:
    return request.kind in ("tool", "ask") and overlapping(settings).issuperset(tools_in(request))


def count_request(made: Counter[str], request: Request, limits: Limits) -> None:
    """Add a request to those made. Raises `FailureError` if it is one too many."""
    is_system, most = request.kind == "system", limits.max_items
    name = "the clock" if is_system else request.name
    made[name] += 1
    if made[name] > most * (_CLOCK_READINGS_PER_ITEM if is_system else 1):
        raise FailureError(Failure(f"Stopped at max_items={most}: too many calls of {name}."))


def writes_none(request: Request, job: StepJob, transcript: Transcript, inputs: object) -> bool:
    """Whether an argument has a `None` that the code formatted, and that no known text explains."""
    if request.has_none or not request.suspects:
        return request.has_none
    sources = [inputs]
    for each in (*job.earlier, EarlierCode(job.step, job.args, transcript)):
        nodes = ast.walk(outline(each.step.code or "").tree)
        sources += [node.value for node in nodes if isinstance(node, ast.Constant)]
        sources += [each.args, *(result.value for result in each.transcript.results.values())]
    known = {text.strip() for text in _texts_in(Crossed.of(sources, "").data) if "None" in text}
    longest_first = sorted([*known, _IN_A_PRINTED_DICT], key=len, reverse=True)
    whole = re.compile("|".join(map(re.escape, longest_first)))
    return any(
        "None" in whole.sub(" ", text) and (text == "None" or not any(text in k for k in known))
        for text in request.suspects
    )


def _texts_in(data: object) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, dict | list | tuple):
        for each in data.items() if isinstance(data, dict) else data:
            yield from _texts_in(each)


def job_for(request: Request, given: list[Any], whole: StepJob, settings: RunSettings) -> StepJob:
    """The call as a tool step, or the `ask` as an agent step. Raises `PlanError` if it is amiss."""
    positional, named = given
    args, description, shortener = {}, "", Shortener(settings)
    if request.kind == "tool":
        if request.name not in settings.tool_named:  # an earlier turn's function still has it
            raise PlanError(f"{request.name} is not available in this run.")
        tool = settings.spec_of(request.name)
        args = named_arguments(tool, positional, named)
        if problems := list(shape_problems(args, tool)):
            raise PlanError(" ".join(problems))
        step, args = Step(id=whole.step.id, tool=tool.name), fit_arguments(args, tool)
    else:
        budget = settings.context_chars
        budget = room_for_turn(budget, 0) if named["tools"] else budget
        description = question_text(positional, budget, shortener)
        returns = None if named["returns"] == "str" else named["returns"]
        tools = [_tool_named(name, settings) for name in named["tools"]]
        step = Step(id=whole.step.id, description=description, tools=tools, returns=returns)
    return StepJob(
        key=f"{request.name} #",
        step=step,
        item=whole.item,
        description=description,
        context=task_line(settings.task) if description else "",
        args=args,
        has_effects=is_effect(request, settings),
        media=media_in(positional) if description else (),
        is_cut=shortener.has_cut,
        question=shortener.text_of(positional[0]) if description else "",
        stock_texts=whole.stock_texts,
        expected=whole.expected,
    )


def question_text(parts: list[Any], budget: int, shortener: Shortener) -> str:
    """A question and its data, a line each, as a step that was cut from the same `ask` has them."""
    return "\n".join(shortener.shared([*map(shortener.text_of, parts)], budget))


def _tool_named(name: Any, settings: RunSettings) -> str:
    known = functions_of(settings.tools or ()) | settings.tool_named
    if not isinstance(name, str) or name not in known:
        raise PlanError(f"ask cannot use {name!r}, which is no tool. Tools: {listed(known)}.")
    return known[name].name


def system_value(request: Request) -> Any:
    """A reading of the clock, or a seed. Raises `PlanError` for any other way out."""
    args = request.given[0]
    match request.name:
        case "datetime.now":
            return datetime.now(*args)
        case "date.today":
            return date.today()
        case "time.time":
            return time.time()
        case "os.urandom":
            return secrets.randbits(128)
        case "time.sleep":
            return None
    raise PlanError(f"{request.name} is not available.")


def give_system_value(session: Session, request: Request, value: Any) -> Request | Finished:
    if request.name == SEED:
        value = random.Random(value).randbytes(request.given[0][0])
    return session.give_plain(value)


def give_failure(session: Session, result: ToolResult, call: object) -> Request | Finished:
    """Raise a call's error in the code, as the nearest class that the code knows."""
    assert result.failure is not None
    name = (result.raised or "RuntimeError").rpartition(".")[2].rpartition(":")[2]
    message = result.failure.message
    if result.raised and (prefix := message.partition(": ")[0]).isidentifier():
        message = message.removeprefix(prefix).removeprefix(": ")
    known = vars(builtins) | {kind.__name__: kind for kind in LIBRARY_ERRORS}
    classes = [kind.__name__ for kind in known.get(name, Exception).__mro__]
    if name == "KeyError":  # which adds the quotes again
        with suppress(ValueError, SyntaxError):
            message = literal(message)
    return session.raise_error(classes, message, call, result.raised_as)
