"""The planner interface, and a planner made of a chain and a parser."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from langchain_classic.chains.llm import LLMChain
from langchain_core.callbacks import Callbacks
from langchain_core.messages import AIMessage
from pydantic import BaseModel

from plan_and_execute._models.replies import early_end, raise_if_broken_off
from plan_and_execute._plan.replies.reasoning import CLOSING
from plan_and_execute._runtime.callbacks import ending_of
from plan_and_execute._runtime.client_errors import status_of
from plan_and_execute._runtime.modes import Mode, run_blocking
from plan_and_execute.compat.schema import Plan, PlanOutputParser

__all__ = ["BasePlanner", "LLMPlanner", "Plan", "PlanOutputParser"]


class BasePlanner(BaseModel):
    """Turns a task into steps. It serves in `PlanAndExecute` and in `PlanAndExecuteAgent`."""

    @abstractmethod
    def plan(self, inputs: dict[str, Any], callbacks: Callbacks = None, **kwargs: Any) -> Plan:
        """Plan the task in `inputs`, which are the agent's own."""

    @abstractmethod
    async def aplan(
        self, inputs: dict[str, Any], callbacks: Callbacks = None, **kwargs: Any
    ) -> Plan:
        """The async twin of `plan`."""

    def _as_planner(self) -> object:
        from plan_and_execute.compat._bridge import PlannerBridge

        return PlannerBridge(self)


class LLMPlanner(BasePlanner):
    """Runs `llm_chain` on the inputs, and reads its reply with `output_parser`."""

    llm_chain: LLMChain
    output_parser: PlanOutputParser
    stop: list[Any] | None = None
    """Where the reply ends. It is cut there even if the model refuses or ignores `stop`."""

    def plan(self, inputs: dict[str, Any], callbacks: Callbacks = None, **kwargs: Any) -> Plan:
        return run_blocking(self._ask_for_plan(Mode.BLOCKING, inputs, callbacks))

    async def aplan(
        self, inputs: dict[str, Any], callbacks: Callbacks = None, **kwargs: Any
    ) -> Plan:
        return await self._ask_for_plan(Mode.ASYNC, inputs, callbacks)

    def _chain_for(self, inputs: dict[str, Any]) -> LLMChain:
        return self.llm_chain

    async def _ask_for_plan(self, mode: Mode, inputs: dict[str, Any], callbacks: Callbacks) -> Plan:
        chain, config = self._chain_for(inputs), {"callbacks": callbacks}
        if chain.memory is None:  # which takes only one output
            chain = chain.model_copy(update={"return_final_only": False})
        try:
            outputs = await mode.method(chain, "invoke", {**inputs, "stop": self.stop}, config)
        except Exception as error:
            if not (self.stop and _refuses_stop(error)):
                raise
            outputs = await mode.method(chain, "invoke", {**inputs, "stop": None}, config)
        reply = outputs[chain.output_key]
        plan = _cut(reply, self.stop or [])
        if plan == reply and _fell_short(outputs.get("full_generation", ()), chain.llm):
            return Plan(steps=[])  # its last step may be half a sentence
        return self.output_parser.parse(plan)


def _fell_short(generations: Sequence[Any], llm: Any) -> bool:
    if not generations:
        return False
    reply = AIMessage("", response_metadata=ending_of(generations[0]))
    raise_if_broken_off(reply, llm, was_streamed=False)
    return early_end(reply) is not None


def _refuses_stop(error: Exception) -> bool:
    refused = status_of(error) in (400, 422) or isinstance(error, ValueError | TypeError)
    return refused and bool(re.search(r"\bstop(?:_?sequences)?\b", str(error), re.IGNORECASE))


def _cut(reply: Any, markers: list[str]) -> Any:
    if not isinstance(reply, str):  # the chain has a parser of its own
        return reply
    thought_end = max((tag.end() for tag in CLOSING.finditer(reply)), default=0)
    rest = reply[thought_end:]
    for marker in filter(None, markers):
        rest = rest.partition(marker)[0]
    return reply[:thought_end] + rest
