"""Calling a tool. Every call of ours passes through `call_tool`, which keeps the run's rules."""

import functools
import uuid
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command

from plan_and_execute.engine.jobs import Failure
from plan_and_execute.engine.pauses import confirmation
from plan_and_execute.engine.steps import EVENT_CHARS
from plan_and_execute.events import ToolFinished, ToolStarted
from plan_and_execute.execution.failures import (
    REFUSED_BY_PROVIDER,
    FailureError,
    is_timeout,
    safe_message,
    scrubbed,
    to_failure,
)
from plan_and_execute.execution.scope import Scope
from plan_and_execute.execution.toolbox import Entry
from plan_and_execute.modes import Mode
from plan_and_execute.plan.arguments import fingerprint, fit_arguments
from plan_and_execute.plan.references import map_strings
from plan_and_execute.plan.text import excerpt, to_json_data, to_text


class AwaitingDecision(GraphBubbleUp):
    """The call needs a person first. Middleware that lets interrupts pass lets this pass."""


@dataclass(frozen=True, slots=True)
class Returned:
    """A tool's real value, the text that readers get, and its own message if it made one."""

    value: Any
    text: str
    message: ToolMessage | Command[Any] | None = None


async def call_tool(
    mode: Mode,
    scope: Scope,
    entry: Entry,
    args: dict[str, Any],
    call_id: str | None = None,
    config: RunnableConfig | None = None,
) -> Returned:
    """Call a tool once it is confirmed, unless an earlier plan has made the same call.

    Raises what the tool raises, or `FailureError` if it returns an error.
    """
    scope.raise_if_over()
    if scope.site in scope.requests:
        raise AwaitingDecision
    spec = entry.spec
    injected = {name: args[name] for name in entry.injected if name in args}
    args = {name: value for name, value in args.items() if name not in injected}
    is_chosen_by_model = scope.direct_call is None
    if is_chosen_by_model:
        args = fit_arguments(args, spec)
        earlier = scope.step_job.earlier_effects if scope.step_job else {}
        if earlier and (call := fingerprint(args, spec)) in earlier:
            return Returned(earlier[call], to_text(earlier[call]))
    args = _confirmed(scope, entry, args)
    inputs = scope.settings.inputs
    injected = {**{name: inputs[name] for name in entry.injected if name in inputs}, **injected}
    returned = await _watched(mode, scope, entry, args, injected, call_id, config)
    if is_chosen_by_model:
        scope.findings.append(f"{spec.name}: {excerpt(returned.text, 500)}")
        if not spec.read_only:
            scope.effects[fingerprint(args, spec)] = returned.value
    return returned


def new_call_id() -> str:
    return f"call_{uuid.uuid4().hex[:16]}"


def _confirmed(scope: Scope, entry: Entry, args: dict[str, Any]) -> dict[str, Any]:
    name, job = entry.spec.name, scope.step_job
    if name not in scope.settings.confirm or job is None:
        return args
    # The machine confirms a tool step before it starts. That covers one call.
    is_the_step = job.step.tool == name and (scope.direct_call is not None or args == job.args)
    if is_the_step and not scope.used_confirmation:
        scope.used_confirmation = True
        return args
    key = f"{scope.site}/confirm"
    if key not in scope.decisions:
        scope.requests[scope.site or ""] = confirmation(name, args, key)
        raise AwaitingDecision
    decision = scope.decisions[key]
    return args if decision is True else fit_arguments(decision, entry.spec)


async def _watched(
    mode: Mode,
    scope: Scope,
    entry: Entry,
    args: dict[str, Any],
    injected: dict[str, Any],
    call_id: str | None,
    config: RunnableConfig | None,
) -> Returned:
    """Make the call, with events around it, and keep count of effects that may be under way."""
    job, name, has_effects = scope.step_job, entry.spec.name, not entry.spec.read_only
    where = {"step_id": job.step.id, "item": job.item, "tool": name} if job else {}
    if scope.run.is_watched:
        shown = map_strings(to_json_data(args), lambda text: excerpt(text, EVENT_CHARS))
        scope.emit(ToolStarted, **where, args=shown)
    scope.tools_used[name] = None
    with scope.run.lock:
        scope.effects_running += has_effects
    is_settled = False
    try:
        returned = await _invoke(mode, entry, {**args, **injected}, call_id, config)
        is_settled = True
    except Exception as error:
        is_settled = not is_timeout(error) and not scope.stop.done()
        if isinstance(error, REFUSED_BY_PROVIDER):
            scope.fatal = scrubbed(error, entry.tool)
        if not isinstance(error, GraphBubbleUp):
            scope.emit(ToolFinished, **where, error=to_failure(error, entry.tool).message)
        raise
    finally:
        with scope.run.lock:
            scope.effects_running -= has_effects and is_settled
    scope.emit(ToolFinished, **where, result=excerpt(returned.text, EVENT_CHARS))
    return returned


async def _invoke(
    mode: Mode,
    entry: Entry,
    args: dict[str, Any],
    call_id: str | None,
    config: RunnableConfig | None,
) -> Returned:
    """Plain arguments keep the real value. Only a tool call gives artifacts and handled errors."""
    tool, raw = entry.tool, list[Any]()
    has_artifact = tool.response_format == "content_and_artifact"
    given: Any = args
    if has_artifact or entry.injected or tool.handle_tool_error or tool.handle_validation_error:
        call_id = call_id or new_call_id()
        given = {"type": "tool_call", "name": tool.name, "args": args, "id": call_id}
        tool = tool if has_artifact else _spying(tool, raw)
    elif entry.spec.single_input:
        [given] = args.values()
    blocking = tool.invoke if entry.runs_blocking else None
    output = await mode.call(blocking, tool.ainvoke if entry.runs_async else None, given, config)
    if isinstance(output, Command):
        messages = output.update.get("messages", ()) if isinstance(output.update, dict) else ()
        text = "\n".join(message.text for message in messages if isinstance(message, ToolMessage))
        return Returned(text, text, output)
    if isinstance(output, ToolMessage) and output.status == "error":
        raise FailureError(Failure(safe_message(_text_of(output), tool)))
    value = raw[-1] if raw else output
    if isinstance(value, ToolMessage):
        text = _text_of(value)
        return Returned(text if value.artifact is None else value.artifact, text, output)
    if isinstance(value, dict) and isinstance(value.get("error"), Exception):
        raise value["error"]  # how langchain-tavily reports a failure
    return Returned(value, to_text(value))


def _text_of(message: ToolMessage) -> str:
    return str(message.text) or to_text(message.content)


def _spying(tool: BaseTool, raw: list[Any]) -> BaseTool:
    """A copy that notes the tool's return value before LangChain flattens it into text."""

    @functools.wraps(tool._run)
    def run(*args: Any, **kwargs: Any) -> Any:
        raw.append(tool._run(*args, **kwargs))
        return raw[-1]

    @functools.wraps(tool._arun)
    async def arun(*args: Any, **kwargs: Any) -> Any:
        raw.append(await tool._arun(*args, **kwargs))
        return raw[-1]

    spy = tool.model_copy()
    vars(spy).update(_run=run, _arun=arun)
    return spy
