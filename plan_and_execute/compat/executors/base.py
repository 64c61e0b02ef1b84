"""The executor interface, and an executor made of any chain."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from langchain_classic.chains.base import Chain
from langchain_core.callbacks import Callbacks
from langchain_core.tools import BaseTool
from pydantic import BaseModel

from plan_and_execute._plan.values.text import to_text
from plan_and_execute.compat.schema import StepResponse

__all__ = ["BaseExecutor", "ChainExecutor", "StepResponse"]


class BaseExecutor(BaseModel):
    """Carries out one step. It serves in `PlanAndExecute` and in `PlanAndExecuteAgent`."""

    @abstractmethod
    def step(
        self, inputs: dict[str, Any], callbacks: Callbacks = None, **kwargs: Any
    ) -> StepResponse:
        """Do `inputs["current_step"]`, given `previous_steps`, `objective` and the run's inputs."""

    @abstractmethod
    async def astep(
        self, inputs: dict[str, Any], callbacks: Callbacks = None, **kwargs: Any
    ) -> StepResponse:
        """The async twin of `step`."""

    def _known_tools(self) -> Sequence[BaseTool]:
        """The tools to tell the planner about, as far as they can be seen from outside."""
        tools = getattr(getattr(self, "chain", self), "tools", None)
        if not isinstance(tools, Sequence):
            return []
        return [tool for tool in tools if isinstance(tool, BaseTool)]

    def _as_executor(self) -> object:
        from plan_and_execute.compat._bridge import ExecutorBridge

        return ExecutorBridge(self, self._known_tools())


class ChainExecutor(BaseExecutor):
    """Hands each step to a chain, usually an `AgentExecutor`."""

    chain: Chain

    def step(
        self, inputs: dict[str, Any], callbacks: Callbacks = None, **kwargs: Any
    ) -> StepResponse:
        return self._response(self.chain.invoke(inputs, {"callbacks": callbacks}))

    async def astep(
        self, inputs: dict[str, Any], callbacks: Callbacks = None, **kwargs: Any
    ) -> StepResponse:
        return self._response(await self.chain.ainvoke(inputs, {"callbacks": callbacks}))

    def _response(self, outputs: dict[str, Any]) -> StepResponse:
        # An `AgentExecutor` around a Runnable declares no output keys.
        key = next(iter(self.chain.output_keys), "output")
        return StepResponse(response=to_text(outputs[key]))
