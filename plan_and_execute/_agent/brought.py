"""What a caller brings to a run that is never saved: context, config values and injected inputs.

A run's settings have only their names. The values wait in the agent that last held the run, and
in any other agent the caller must bring them again.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from langchain_core.runnables import RunnableConfig, ensure_config

from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._plan.errors import ConfigurationError
from plan_and_execute._plan.values.fingerprints import digest
from plan_and_execute._runtime.langchain_internals import callers_own, graph_context


@dataclass(frozen=True)
class Brought:
    """The values of one call, or of all the calls that a run has had."""

    context: Any = None
    configurable: Mapping[str, Any] = field(default_factory=dict)
    inputs: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(
        cls, context: Any, config: RunnableConfig | None, inputs: Mapping[str, Any]
    ) -> "Brought":
        given = ensure_config(config).get("configurable", {})
        return cls(graph_context(given) if context is None else context, callers_own(given), inputs)

    @property
    def names(self) -> tuple[str, ...]:
        """Each as the caller would pass it."""
        inputs = (name for name, value in self.inputs.items() if value is not None)
        return (*self._for_every_tool, *(f"inputs[{name!r}]" for name in inputs))

    @property
    def caller(self) -> dict[str, tuple[str, Any]]:
        """Whom the run acts for. Each digest has its value, since it may hold only an address."""
        return {name: (digest(value), value) for name, value in self._for_every_tool.items()}

    @property
    def _for_every_tool(self) -> dict[str, Any]:
        named = {f'config["configurable"][{n!r}]': value for n, value in self.configurable.items()}
        return named if self.context is None else {"context": self.context, **named}

    def over(self, kept: "Brought | None") -> "Brought":
        """These values, and the kept ones in place of those that were left out."""
        kept = kept or Brought()
        context = kept.context if self.context is None else self.context
        configurable = {**kept.configurable, **self.configurable}
        return Brought(context, configurable, {**kept.inputs, **self.inputs})

    def check_suits(self, began: RunSettings, injected: set[str]) -> None:
        """Raise `ConfigurationError` unless the run can go on.

        `injected` names what its tools take. A run of an older version has those among its inputs.
        """
        if others := sorted(self.inputs.keys() - began.injected.keys() - injected):
            raise ConfigurationError(
                f"Run {began.run_id!r} keeps the inputs that it began with. Only injected ones "
                f"can be passed again, and {others[0]!r} is not one of them."
            )
        if missing := [name for name in began.brought if name not in self.names]:
            raise ConfigurationError(
                f"Run {began.run_id!r} began with values that are never stored, and that this "
                f"agent does not have. Pass them again: {', '.join(missing)}."
            )
