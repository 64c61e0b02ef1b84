"""Old planners and executors, in the shape that `PlanAndExecuteAgent` calls."""

import asyncio
from collections.abc import Sequence
from typing import Any

from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool

from plan_and_execute._plan.errors import RunError
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.references import escape, needs
from plan_and_execute._plan.step import Step, step_label
from plan_and_execute._plan.values.text import to_text
from plan_and_execute._runtime.current_run import current_run
from plan_and_execute.compat import schema
from plan_and_execute.compat._prompting import RunInfo, run_info_set

# How an `AgentExecutor` ends a step that hit a limit. It gives no other sign.
_STOPPED = (
    "Agent stopped due to iteration limit or time limit.",
    "Agent stopped due to max iterations.",
)


class PlannerBridge:
    """A `BasePlanner` as a `Planner`. Its plan is plain sentences, which run in order."""

    def __init__(self, planner: object) -> None:
        self._planner = planner

    def plan(self, input_str: str) -> Plan:
        with run_info_set(_run_info()):
            found = _call(self._planner, "plan", {**current_run().inputs, "input": input_str})
        return _new_plan(found, input_str)

    async def aplan(self, input_str: str) -> Plan:
        inputs = {**current_run().inputs, "input": input_str}
        with run_info_set(_run_info()):
            return _new_plan(await _acall(self._planner, "plan", inputs), input_str)


class ExecutorBridge:
    """A `BaseExecutor` as an `Executor`. A step that was stopped raises, and is not a result."""

    def __init__(self, executor: object, tools: Sequence[BaseTool]) -> None:
        self._executor = executor
        self.tools = list(tools)

    def execute_step(self, step_description: str, context: str = "") -> str:
        with run_info_set(_run_info()):
            return _finished(_call(self._executor, "step", _inputs(step_description, context)))

    async def aexecute_step(self, step_description: str, context: str = "") -> str:
        inputs = _inputs(step_description, context)
        with run_info_set(_run_info()):
            return _finished(await _acall(self._executor, "step", inputs))


class _EarlierSteps(schema.ListStepContainer):
    """Prints as the agent's context, which fits `Limits.max_context_chars`."""

    context: str

    def __str__(self) -> str:
        return self.context or super().__str__()


def _call(target: object, method: str, inputs: dict[str, Any]) -> Any:
    return getattr(target, method)(inputs, callbacks=ensure_config().get("callbacks"))


async def _acall(target: object, method: str, inputs: dict[str, Any]) -> Any:
    """Use the async twin, unless it is a stub: the base classes force one to be written."""
    try:
        result = await _call(target, f"a{method}", inputs)
    except NotImplementedError as error:
        inner = error.__traceback__ and error.__traceback__.tb_next
        if inner and inner.tb_next:  # raised deeper, perhaps after a tool has had its effect
            raise
        result = None
    return await asyncio.to_thread(_call, target, method, inputs) if result is None else result


def _run_info() -> RunInfo:
    run = current_run()
    return RunInfo(run.task, list(run.tools), {"the run's history": list(run.history)})


def _new_plan(plan: schema.Plan, task: str) -> Plan:
    if isinstance(plan, schema._DirectReply):
        return Plan(answer=escape(plan.reply))
    texts = [step.value.strip() for step in plan.steps if step.value.strip()]
    steps = [Step(id=n, description=escape(text)) for n, text in enumerate(texts or [task], 1)]
    return Plan(steps=steps, fallback=None if texts else "The planner gave no steps.")


def _inputs(description: str, context: str) -> dict[str, Any]:
    run = current_run()
    return {
        **run.inputs,
        "input": run.task,
        "objective": run.task,
        "previous_steps": _EarlierSteps(steps=_visible_steps(), context=context),
        "current_step": schema.Step(value=description),
    }


def _visible_steps() -> list[tuple[schema.Step, schema.StepResponse]]:
    run = current_run()
    if run.step is None:
        return []
    named = None if run.step.depends_on is None else needs(run.step)
    return [
        (
            schema.Step(value=step_label(step)),
            schema.StepResponse(response=to_text(run.outputs[step.id])),
        )
        for step in run.plan.steps
        if step.id in run.outputs and (step.id < run.step.id if named is None else step.id in named)
    ]


def _finished(result: schema.StepResponse) -> str:
    if any(sign in result.response for sign in _STOPPED):
        raise RunError(
            "The step was stopped before it had a result. "
            "Raise the executor's max_iterations or max_execution_time, or make the step smaller."
        )
    return result.response
