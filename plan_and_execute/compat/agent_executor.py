"""`PlanAndExecute`, the 0.x chain, and the container of its steps."""

import copy
import threading
import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langchain_classic.chains.base import Chain
from langchain_core.callbacks import AsyncCallbackManagerForChainRun, CallbackManagerForChainRun
from pydantic import Field

from plan_and_execute._runtime.modes import Mode, run_blocking
from plan_and_execute.compat._prompting import RunInfo, run_info_set
from plan_and_execute.compat.executors.base import BaseExecutor
from plan_and_execute.compat.planners.base import BasePlanner
from plan_and_execute.compat.schema import BaseStepContainer, ListStepContainer, Step, _DirectReply

__all__ = [
    "BaseExecutor",
    "BasePlanner",
    "BaseStepContainer",
    "ListStepContainer",
    "PlanAndExecute",
]

# Kept in the container's `__dict__`, where Pydantic's dumps and comparisons ignore it. It has to
# live there: several agents may be handed the same container.
_FIRST_STATE = "_first_state"

_lock = threading.Lock()
_in_use: set[int] = set()
_STEPS_KEY = "intermediate_steps"
_STEP_OPTIONS = (
    "early_stopping_method",
    "handle_parsing_errors",
    "max_execution_time",
    "max_iterations",
)

_RunManager = CallbackManagerForChainRun | AsyncCallbackManagerForChainRun | None


@contextmanager
def container_for_run(container: BaseStepContainer) -> Iterator[BaseStepContainer]:
    """The container as it was before its first run; or a copy, while another run is filling it."""
    with _lock:
        first = vars(container).get(_FIRST_STATE)
        mine = copy.copy(container) if id(container) in _in_use else container
        if first is None:
            state = (vars(container), container.__pydantic_private__)
            vars(container)[_FIRST_STATE] = _detached(list(state))
        else:
            fields, private = _detached(first)
            vars(mine).update(fields)
            mine.__pydantic_private__ = private
        _in_use.add(id(mine))
    try:
        yield mine
    finally:
        _in_use.discard(id(mine))


def _detached(value: Any) -> Any:
    """Copies collections only: a user's container may also hold a connection or a widget."""
    if type(value) is list:
        return [_detached(item) for item in value]
    if type(value) is dict:
        return {key: _detached(item) for key, item in value.items()}
    return copy.copy(value) if isinstance(value, list | dict | set | deque) else value


class PlanAndExecute(Chain):
    """Answers with the result of the plan's last step.

    A keyword that is not a field has no effect, and gets a warning.
    """

    planner: BasePlanner
    executor: BaseExecutor
    step_container: BaseStepContainer = Field(default_factory=ListStepContainer)
    """Each run starts it afresh and fills it. A run that overlaps another fills a copy."""
    input_key: str = "input"
    output_key: str = "output"
    return_intermediate_steps: bool = False
    """Add `intermediate_steps` to the result: a (step, result) pair of strings for each step."""

    def __init__(self, /, **fields: Any) -> None:
        if "executer" in fields and "executor" not in fields:  # the first release's spelling
            fields["executor"] = fields.pop("executer")
        super().__init__(**fields)
        declared = type(self).model_fields
        known = {*declared, *(field.alias for field in declared.values()), *self.model_fields_set}
        for name in fields:
            if name not in known:
                advice = " Pass it to load_agent_executor()." if name in _STEP_OPTIONS else ""
                warnings.warn(f"PlanAndExecute ignores {name!r}.{advice}", stacklevel=2)

    @property
    def input_keys(self) -> list[str]:
        return [self.input_key]

    @property
    def output_keys(self) -> list[str]:
        # Never the steps: `run` refuses a chain that has two outputs.
        return [self.output_key]

    def prep_outputs(
        self, inputs: dict[str, str], outputs: dict[str, str], return_only_outputs: bool = False
    ) -> dict[str, str]:
        return super().prep_outputs(inputs, self._to_save(outputs), return_only_outputs) | outputs

    async def aprep_outputs(
        self, inputs: dict[str, str], outputs: dict[str, str], return_only_outputs: bool = False
    ) -> dict[str, str]:
        saved = await super().aprep_outputs(inputs, self._to_save(outputs), return_only_outputs)
        return saved | outputs

    def _to_save(self, outputs: dict[str, str]) -> dict[str, str]:
        """Memory takes one output, unless it was told which to keep."""
        if not self.return_intermediate_steps or _STEPS_KEY in self.output_keys:
            return outputs
        return {key: value for key, value in outputs.items() if key != _STEPS_KEY}

    def _call(
        self, inputs: dict[str, Any], run_manager: CallbackManagerForChainRun | None = None
    ) -> dict[str, Any]:
        return run_blocking(self._run_steps(Mode.BLOCKING, inputs, run_manager))

    async def _acall(
        self, inputs: dict[str, Any], run_manager: AsyncCallbackManagerForChainRun | None = None
    ) -> dict[str, Any]:
        return await self._run_steps(Mode.ASYNC, inputs, run_manager)

    async def _run_steps(
        self, mode: Mode, inputs: dict[str, Any], manager: _RunManager
    ) -> dict[str, Any]:
        task = inputs[self.input_key]
        remembered = self.memory.memory_variables if self.memory else []
        memory = {name: inputs.get(name) for name in remembered}
        run_info = RunInfo(task, self.executor._known_tools(), memory)
        with container_for_run(self.step_container) as done, run_info_set(run_info):
            plan = await mode.method(self.planner, "plan", inputs, callbacks=_child(manager))
            if isinstance(plan, _DirectReply) and not plan.steps:
                await self._tell(mode, manager, plan.reply)
                return self._outputs(plan.reply, [])
            await self._tell(mode, manager, str(plan))
            pairs = []
            for step in plan.steps or [Step(value=str(task))]:
                given = {"previous_steps": done, "current_step": step, "objective": task, **inputs}
                result = await mode.method(self.executor, "step", given, callbacks=_child(manager))
                # Handlers find the steps and their results by these labels.
                await self._tell(mode, manager, f"*****\n\nStep: {step.value}")
                await self._tell(mode, manager, f"\n\nResponse: {result.response}")
                done.add_step(step, result)
                pairs.append((step.value, result.response))
            return self._outputs(done.get_final_response(), pairs)

    async def _tell(self, mode: Mode, manager: _RunManager, text: str) -> None:
        if manager:
            await mode.settle(manager.on_text(text, verbose=self.verbose))

    def _outputs(self, answer: str, pairs: list[tuple[str, str]]) -> dict[str, Any]:
        steps = {_STEPS_KEY: pairs} if self.return_intermediate_steps else {}
        return {self.output_key: answer, **steps}


def _child(manager: _RunManager) -> Any:
    return manager.get_child() if manager else None
