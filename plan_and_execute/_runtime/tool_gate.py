"""Calling a tool. Every call of ours passes through `call_tool`, which keeps the run's rules."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any, NoReturn

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphBubbleUp

from plan_and_execute._core.arguments import fingerprint, fit_arguments
from plan_and_execute._core.errors import ConfigurationError
from plan_and_execute._core.references import map_strings
from plan_and_execute._core.text import excerpt, to_json_data, to_text
from plan_and_execute._engine.pauses import confirmation
from plan_and_execute._engine.steps import EVENT_CHARS
from plan_and_execute._runtime.context import JobContext
from plan_and_execute._runtime.failures import REFUSED_BY_PROVIDER, is_timeout, scrubbed, to_failure
from plan_and_execute._runtime.invoking import ToolResult, invoke_tool
from plan_and_execute._runtime.modes import Mode
from plan_and_execute._runtime.threads import promise
from plan_and_execute._runtime.toolbox import RegisteredTool, Toolbox
from plan_and_execute.events import ToolFinished, ToolStarted


class AwaitingDecision(GraphBubbleUp):
    """The call needs a person first. Middleware that lets interrupts pass lets this pass."""


async def call_tool(
    mode: Mode,
    scope: JobContext,
    entry: RegisteredTool,
    args: dict[str, Any],
    call_id: str | None = None,
    config: RunnableConfig | None = None,
) -> ToolResult:
    """Call a tool once it is confirmed, unless an earlier plan has made the same call.

    Raises what the tool raises, or `FailureError` if it returns an error.
    """
    scope.raise_if_over()
    if scope.site in scope.requests:
        raise AwaitingDecision
    if scope.step_job is None and entry.guarded_by:
        _refuse_outside_run(entry)
    spec = entry.spec
    injected = {name: args[name] for name in entry.injected if name in args}
    args = {name: value for name, value in args.items() if name not in injected}
    is_chosen_by_model = scope.direct_call is None
    if is_chosen_by_model:
        args = fit_arguments(args, spec)
        earlier = scope.step_job.earlier_effects if scope.step_job else {}
        if earlier and (call := fingerprint(args, spec)) in earlier:
            return ToolResult(earlier[call], to_text(earlier[call]))
    args = _confirmed(scope, entry, args)
    inputs = scope.settings.inputs
    injected = {**{name: inputs[name] for name in entry.injected if name in inputs}, **injected}
    async with _taking_turns(mode, scope, entry):
        returned = await _watched(mode, scope, entry, args, injected, call_id, config)
    if is_chosen_by_model:
        scope.findings.append(f"{spec.name}: {excerpt(returned.text, 500)}")
        if not spec.read_only:
            scope.effects[fingerprint(args, spec)] = returned.value
    return returned


@contextmanager
def guarding(scope: JobContext, toolbox: Toolbox | None) -> Iterator[None]:
    """While an override runs, refuse a guarded tool to code that has lost sight of the run."""
    entries = toolbox.entries.values() if toolbox else ()
    guarded = [entry for entry in entries if scope.guards(entry.spec.name)]
    for entry in guarded:
        entry.guarded_by.add(scope)
    try:
        yield
    finally:
        for entry in guarded:
            entry.guarded_by.discard(scope)


def _refuse_outside_run(entry: RegisteredTool) -> NoReturn:
    error = ConfigurationError(
        f"{entry.spec.name!r} was called on a thread that cannot see the run, so confirm and a "
        "step's tools cannot be enforced. Start the thread with contextvars.copy_context().run."
    )
    for scope in list(entry.guarded_by):
        scope.fatal = error
    raise error


@asynccontextmanager
async def _taking_turns(
    mode: Mode, scope: JobContext, entry: RegisteredTool
) -> AsyncIterator[None]:
    """A model may ask for several calls at once. Those with effects go one at a time."""
    if entry.spec.read_only or scope.direct_call is not None:
        yield
        return
    ours = promise()
    with scope.run.lock:
        before, scope.last_effect = scope.last_effect, ours
    try:
        if before is not None:
            await mode.wait(before)
            scope.raise_if_over()
        yield
    finally:
        ours.set_result(None)


def _confirmed(scope: JobContext, entry: RegisteredTool, args: dict[str, Any]) -> dict[str, Any]:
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
    scope: JobContext,
    entry: RegisteredTool,
    args: dict[str, Any],
    injected: dict[str, Any],
    call_id: str | None,
    config: RunnableConfig | None,
) -> ToolResult:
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
        returned = await invoke_tool(mode, entry, {**args, **injected}, call_id, config)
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
