"""`current_run()`: the run and its history, as seen from inside a planner, executor or tool."""

from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage
from langchain_core.tools import BaseTool

from plan_and_execute._engine.settings import Inheritance, RunSettings, undeleted
from plan_and_execute._engine.shortening import shortened
from plan_and_execute._plan.errors import RunError
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.step import Step
from plan_and_execute._runtime.context import JobContext, Role, current_context

_SHARE_OF_CONTEXT = 2
_SHARE_OF_TURN = 6


def messages_of(settings: RunSettings) -> list[BaseMessage]:
    """The newest turns that fit in half of `brief_chars`. System messages never lapse."""
    room = settings.brief_chars // _SHARE_OF_CONTEXT
    most = max(room // _SHARE_OF_TURN, 1)
    messages = list(settings.history)
    for turn in reversed(undeleted(settings.turns)):
        task, reply = shortened(turn.task, most), shortened(turn.reply, most)
        said = [*turn.history, HumanMessage(task), AIMessage(reply)]
        room -= sum(len(message.text) for message in said)
        if room < 0:  # its own history may be long, and the last turn's words are always wanted
            is_last = turn is settings.turns[-1]
            said = [m for m in turn.history if isinstance(m, SystemMessage)] + said[-2:] * is_last
        messages = [*said, *messages]
    return messages


def sub_plan_settings(context: JobContext) -> RunSettings:
    """What a plan within a job is written for and run under.

    It stands alone, with its step's tools, and in the one place that its step has among those that
    run at once. A step that only reads was scheduled as a read, so its sub-plan may only read.
    """
    settings, job = context.settings, context.step_job
    may_act = job is None or job.has_effects
    usable = (
        t for t in settings.tools or () if context.allows(t.name) and (may_act or t.read_only)
    )
    return replace(
        settings,
        plan=None,
        history=messages_of(settings),
        limits=replace(settings.limits, max_concurrency=1, run_timeout=None),
        tools=None if settings.tools is None else tuple(usable),
        is_scoped=settings.tools is not None,
        replan="never",
        turns=(),
        reuse=None,
        inherited=Inheritance(),
        approve=False,
        plan_only=False,
        structured=False,
        screens_answer=False,
        has_summarizer=False,
        has_routines=False,
        has_review=False,
    )


class RunContext:
    """A view of one run. Everything but `state` is a copy, so changing it changes nothing."""

    def __init__(self, context: JobContext) -> None:
        self._run, self._job, self._state = context.run, context.step_job, context.state
        self._context = context

    @property
    def run_id(self) -> str:
        return self._run.settings.run_id

    @property
    def role(self) -> Role:
        """Whose work the calling code is part of. A tool's is the executor's."""
        return self._context.role

    @property
    def task(self) -> str:
        return self._run.settings.task

    @property
    def plan(self) -> Plan:
        """The plan with each step's status. It is empty until there is one."""
        return self._run.plan()

    @property
    def step(self) -> Step | None:
        """The step being carried out; `None` in the planner and the summarizer."""
        return self._job.step.model_copy(update={"status": "running"}) if self._job else None

    @property
    def depth(self) -> int:
        """0 in the run's own plan, 1 in a plan that one of its steps runs, and so on."""
        return self._run.depth

    @property
    def outputs(self) -> dict[int, Any]:
        """The real value of each completed step, by id."""
        return dict(self._run.outputs)

    @property
    def tools(self) -> list[BaseTool]:
        return [tool for tool in self._run.tools if not self._context.withholds(tool.name)]

    @property
    def history(self) -> list[BaseMessage]:
        return messages_of(self._run.settings)

    @property
    def inputs(self) -> dict[str, Any]:
        return self._run.settings.inputs | self._run.settings.injected

    @property
    def state(self) -> dict[str, Any]:
        """Your own data for this run. All its steps share it, and a store saves it."""
        return self._state


def current_run() -> RunContext:
    """The run that the calling code is part of.

    Raises:
        RunError: The code is not running inside a run.
    """
    context = current_context()
    if context is None or context.job is None:
        raise RunError(
            "current_run() works only inside a run: in a planner, executor or tool that "
            "PlanAndExecuteAgent has called."
        )
    return RunContext(context)
