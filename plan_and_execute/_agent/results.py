"""What a result can do only with an agent's help."""

from collections.abc import Callable

from plan_and_execute._code.variables import variables_of
from plan_and_execute._plan.result import RunResult
from plan_and_execute._progress.view import with_controls


def for_caller(result: RunResult, resume: Callable[..., RunResult]) -> RunResult:
    """The result, with its variables on demand and, if it is paused, a notebook's controls."""
    return with_controls(with_variables(result), resume)


def with_variables(result: RunResult) -> RunResult:
    result._replay = variables_of
    return result
