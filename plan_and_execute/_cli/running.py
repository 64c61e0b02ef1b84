"""Running and resuming from the command, in this process or on Temporal's workers."""

import contextlib
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

from plan_and_execute._agent.agent import PlanAndExecuteAgent
from plan_and_execute._agent.executor import Executor
from plan_and_execute._agent.requests import ResumeRequest, StartRequest
from plan_and_execute._cli import output
from plan_and_execute._cli.loading import load_model, load_tools
from plan_and_execute._cli.prompts import Prompter, has_terminal
from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._plan.errors import ConfigurationError, PlanError
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.python.library import ASK, REPLAN
from plan_and_execute._plan.python.syntax import names_read, shared_tree
from plan_and_execute._plan.result import RunResult
from plan_and_execute._plan.step import Step
from plan_and_execute._planner.planner import stock_planner
from plan_and_execute._progress.view import View, open_view
from plan_and_execute._runtime.modes import Mode, run_blocking

if TYPE_CHECKING:
    from plan_and_execute.temporal import TemporalClient

_OF_THE_AGENT = ("model", "tools", "mcp", "approve", "confirm", "confirm_all", "store", "plan_only")

Request: TypeAlias = StartRequest | ResumeRequest
RunFunction: TypeAlias = Callable[[Request, View | None], RunResult]
"""Starts or resumes a run, here or on Temporal, and shows it in the view if there is one."""


def needs_model(plan: Plan | None) -> bool:
    if plan is None or not (plan.answer or (plan.steps and plan.steps[-1].kind == "code")):
        return True
    return any(step.kind != "tool" and not _is_code_alone(step) for step in plan.steps)


def _is_code_alone(step: Step) -> bool:
    return step.kind == "code" and names_read(shared_tree(step.code)).isdisjoint({ASK, REPLAN})


def again(options: Namespace, began: RunSettings, *, is_new_plan: bool = False) -> RunFunction:
    """For a saved run. After a skip, the model that it began with writes its answer."""
    may_summarize = began.has_summarizer and bool(began.confirm)
    return here(options, None if is_new_plan else began.plan, may_summarize)


def here(
    options: Namespace, plan: Plan | None, may_summarize: bool = False, **agent_options: Any
) -> RunFunction:
    with contextlib.redirect_stdout(sys.stderr):
        executor = Executor(None, load_tools(options))
    agent = PlanAndExecuteAgent(None, executor, store=options.store, **agent_options)
    # Last, so that a mistake in the arguments is heard of before a long download.
    may_need_model = needs_model(plan) or options.model or agent.approve or may_summarize
    if may_need_model and (llm := load_model(options, is_needed=needs_model(plan))):
        agent.planner, executor.llm = stock_planner(llm), llm
    return lambda request, view: run_blocking(
        agent._runner(Mode.BLOCKING, request, None, view).result()
    )


def temporal_client(options: Namespace) -> "TemporalClient":
    from plan_and_execute.temporal import TemporalClient

    for name in _OF_THE_AGENT:
        if getattr(options, name, None):
            raise ConfigurationError(
                f"--{name.replace('_', '-')} cannot be used with --temporal: "
                "the worker's agent has its own model, tools and options."
            )
    where = {"namespace": options.namespace, "task_queue": options.task_queue}
    return TemporalClient(options.temporal, **where, notify=output.say)


def on_temporal(options: Namespace) -> RunFunction:
    client = temporal_client(options)

    def run(request: Request, view: View | None) -> RunResult:
        on_event = view.show if view else None
        if isinstance(request, ResumeRequest) and request.is_retry:
            return client.retry(request.run_id, on_event=on_event)
        if isinstance(request, ResumeRequest):
            return client.resume(
                request.run_id, request.decision, pause_id=request.pause_id, on_event=on_event
            )
        plan, inputs, run_id = request.plan, request.inputs, request.run_id
        return client.run(request.task, plan=plan, inputs=inputs, run_id=run_id, on_event=on_event)

    return run


def see_through(runner: RunFunction, request: Request, options: Namespace) -> RunResult:
    """Run until it ends, asking about each pause if there is a terminal to ask on."""
    with _showing(options) as view:
        result = runner(request, view)
    prompter = Prompter()
    while (pause := result.pause) is not None and has_terminal():
        output.show_pause(pause, options)
        if (decision := prompter.ask(pause)) is None:
            break
        try:
            with _showing(options) as view:
                result = runner(ResumeRequest(pause.run_id, decision, pause.id), view)
        except (ConfigurationError, PlanError) as error:
            if hasattr(error, "result"):
                raise  # the decision was taken, and the run went wrong after it
            output.say(str(error))
    return result


@contextlib.contextmanager
def _showing(options: Namespace) -> Iterator[View | None]:
    view = None if options.quiet else open_view(sys.stderr, answer=False)
    try:
        with contextlib.redirect_stdout(sys.stderr):  # what tools print is not the answer
            yield view
    except BaseException as error:
        if options.store and isinstance(result := getattr(error, "result", None), RunResult):
            output.say(f"To go on: {output.resume_command(result.run_id, options)}")
        raise
    finally:
        if view is not None:
            view.close()
