"""Approval by rule: a function of the user's says which calls of a tool need a person."""

import inspect
import logging
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property, partial
from types import CodeType
from typing import Any

from plan_and_execute._plan.arguments import fit_arguments, with_defaults
from plan_and_execute._plan.values.fingerprints import PRINTS_WHOLE, digest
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

    @cached_property
    def mark(self) -> str:
        """What a run keeps in the rule's place, so that no other rule can pass its calls."""
        return digest(_outline(self.needs_person))

    def waives(self, args: Mapping[str, Any], inputs: Mapping[str, Any]) -> bool:
        """Whether the rule says, plainly, that this call needs nobody. It may block."""
        try:
            answer = self.needs_person(self._received(args, inputs))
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
            return dict(zip(spec.parameters, own.values(), strict=True))
        if isinstance(entry.tool.args_schema, dict):
            return dict(deepcopy(with_defaults(own, {"properties": spec.parameters})))
        injected = {name: inputs[name] for name in entry.injected if name in inputs}
        parsed = parsed_arguments(entry.tool, own | injected)
        return {name: value for name, value in parsed.items() if name not in entry.injected}


def _outline(rule: Any) -> Any:
    """A function's code and the plain values that it names, the same in any process."""
    if isinstance(rule, partial):
        return [_outline(rule.func), _plain_ones({**dict(enumerate(rule.args)), **rule.keywords})]
    if isinstance(rule, CodeType):
        constants = [_outline(c) if isinstance(c, CodeType) else c for c in rule.co_consts]
        return [rule.co_code.hex(), rule.co_names, constants]
    if not (inspect.isfunction(rule) or inspect.ismethod(rule)):
        return _outline(rule.__call__) if inspect.ismethod(rule.__call__) else type(rule).__name__
    named = inspect.getclosurevars(rule)
    defaults = {name: each.default for name, each in inspect.signature(rule).parameters.items()}
    fields = getattr(getattr(rule, "__self__", None), "__dict__", {})
    values = (named.nonlocals, named.globals, defaults, fields)
    return [_outline(rule.__code__), *map(_plain_ones, values)]


def _plain_ones(values: Mapping[Any, Any]) -> dict[Any, Any]:
    return {name: value for name, value in values.items() if isinstance(value, PRINTS_WHOLE)}
