"""Approval by rule: a function of the user's says which calls of a tool need a person."""

import inspect
import logging
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from plan_and_execute._plan.arguments import fit_arguments, with_defaults
from plan_and_execute._plan.values.tables import plain
from plan_and_execute._runtime.failures import safe_message
from plan_and_execute._runtime.langchain_internals import parsed_arguments
from plan_and_execute._toolbox.toolbox import RegisteredTool

logger = logging.getLogger("plan_and_execute")


@dataclass(frozen=True)
class Rule:
    """One tool's entry in `confirm`, where that is a function."""

    entry: RegisteredTool
    needs_person: Callable[[dict[str, Any]], object]

    def waives(self, args: Mapping[str, Any], inputs: Mapping[str, Any]) -> bool:
        """Whether the rule says, plainly, that this call needs nobody. It may block."""
        try:
            answer = self.needs_person(_Arguments(self._received(args, inputs), self.entry))
            if inspect.iscoroutine(answer):
                answer.close()
            if isinstance(answer := plain(answer), bool):
                return not answer
            problem = f"returned a {type(answer).__name__}, not True or False"
        except Exception as error:
            problem = f"failed with {safe_message(repr(error), self.entry.tool)}"
        name = self.entry.spec.name
        logger.warning("The confirm rule for %r %s, so the call needs a person.", name, problem)
        return False

    def _received(self, args: Mapping[str, Any], inputs: Mapping[str, Any]) -> dict[str, Any]:
        """A copy of the arguments as the tool's function will get them, less the injected ones."""
        entry, spec = self.entry, self.entry.spec
        own = deepcopy(fit_arguments(args, spec))
        if spec.single_input:
            return own
        if isinstance(entry.tool.args_schema, dict):
            return dict(deepcopy(with_defaults(own, {"properties": spec.parameters})))
        injected = {name: inputs[name] for name in entry.injected if name in inputs}
        parsed = parsed_arguments(entry.tool, own | injected)
        return {name: value for name, value in parsed.items() if name not in entry.injected}


class _Arguments(dict[str, Any]):
    """A name that the tool does not have raises, also in `get` and `in`, so the call pauses."""

    def __init__(self, given: Mapping[str, Any], entry: RegisteredTool) -> None:
        super().__init__(given)
        self._spec, self._has_json_schema = entry.spec, isinstance(entry.tool.args_schema, dict)

    def __missing__(self, name: str) -> Any:
        if self._spec.single_input and name in self._spec.parameters:  # a call may use any name
            return next(iter(self.values()))
        raise KeyError(name)

    def get(self, name: str, default: Any = None, /) -> Any:
        is_optional = self._has_json_schema and name in self._spec.parameters
        return super().get(name, default) if is_optional or self._spec.open_ended else self[name]

    def __contains__(self, name: Any) -> bool:
        return self.get(name, self) is not self
