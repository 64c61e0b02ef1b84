"""One run as one LangChain trace, with a named child for each job."""

from dataclasses import dataclass
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import (
    get_async_callback_manager_for_config,
    get_callback_manager_for_config,
)

from plan_and_execute._core.redaction import secrets_in
from plan_and_execute._runtime.langchain_internals import outside_graph
from plan_and_execute._runtime.modes import Mode

ROLE_KEY = "plan_and_execute_role"
"""In the metadata of a model call or a streamed token: the role that wrote it."""


@dataclass(frozen=True, slots=True)
class Span:
    """A chain run. With no handler to tell there is no manager, and a span costs nothing."""

    _config: RunnableConfig
    _manager: Any = None

    @classmethod
    async def root(
        cls,
        mode: Mode,
        config: RunnableConfig | None,
        name: str,
        inputs: dict[str, Any],
        context: Any = None,
    ) -> "Span":
        config = ensure_config(config)
        name, run_id = config.pop("run_name", "") or name, config.pop("run_id", None)
        config["configurable"] = outside_graph(config.get("configurable", {}), context)
        if mode is Mode.ASYNC:
            return await cls._start(
                mode, config, get_async_callback_manager_for_config(config), name, inputs, run_id
            )
        callbacks = get_callback_manager_for_config(config)
        return await cls._start(mode, config, callbacks, name, inputs, run_id)

    @classmethod
    async def _start(
        cls, mode: Mode, config: RunnableConfig, callbacks: Any, name: str, inputs: Any, run_id: Any
    ) -> "Span":
        if not callbacks.handlers:
            return cls(config)
        started = callbacks.on_chain_start(None, inputs, run_id=run_id, name=name)
        return cls(config, await _settled(mode, started))

    async def child(self, mode: Mode, name: str, inputs: dict[str, Any]) -> "Span":
        if self._manager is None:
            return self
        return await self._start(mode, self._config, self._manager.get_child(), name, inputs, None)

    @property
    def secrets(self) -> list[str]:
        """Those in the caller's `configurable`."""
        return secrets_in(self._config.get("configurable", {}))

    def tagged(self, tag: str) -> "Span":
        """The same span, with a tag on the calls made inside it."""
        return Span({**self._config, "tags": [*self._config.get("tags", ()), tag]}, self._manager)

    def config(self, handler: BaseCallbackHandler) -> RunnableConfig:
        """The config for calls made inside this span, with one more handler."""
        if self._manager is None:
            return {**self._config, "callbacks": [handler]}
        callbacks = self._manager.get_child()
        callbacks.add_handler(handler)
        return {**self._config, "callbacks": callbacks}

    async def end(self, mode: Mode, output: Any) -> None:
        if self._manager is not None:
            await _settled(mode, self._manager.on_chain_end(output))

    async def fail(self, mode: Mode, error: BaseException) -> None:
        if self._manager is not None:
            await _settled(mode, self._manager.on_chain_error(error))


async def _settled(mode: Mode, called: Any) -> Any:
    return await called if mode is Mode.ASYNC else called
