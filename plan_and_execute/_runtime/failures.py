"""What an exception means for a run: try again, fail the step, or raise."""

from contextlib import suppress
from typing import Any

from pydantic import SecretStr

from plan_and_execute._engine.jobs import Failure, ToolResult
from plan_and_execute._plan.errors import ConfigurationError, PlanAndExecuteError
from plan_and_execute._plan.python.library import LIBRARY_ERRORS
from plan_and_execute._plan.values.classes import class_name, subclasses
from plan_and_execute._plan.values.redaction import redact
from plan_and_execute._plan.values.text import excerpt
from plan_and_execute._runtime.client_errors import (
    causes,
    is_refusal,
    is_transient,
    requests_made,
    retry_after,
    unwrapped,
)

_MESSAGE_CHARS = 2000


class FailureError(Exception):
    """Carries a failure that is already worded."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


def raised_again(result: ToolResult) -> FailureError:
    """A recorded error, for middleware to catch as it did the first time.

    It is an instance of the same class where that can be, with the message and no other attribute.
    """
    assert result.failure is not None
    known = (kind for kind in subclasses(Exception) if class_name(kind) == result.raised)
    with suppress(StopIteration, TypeError):  # the class is not loaded, or cannot be derived from
        original = next(known)
        kind: Any = type(
            original.__name__, (FailureError, original), {"__str__": Exception.__str__}
        )
        error: FailureError = kind.__new__(kind)
        error.args, error.failure = (result.failure.message,), result.failure
        return error
    return FailureError(result.failure)


def result_of_error(error: BaseException, source: Any) -> ToolResult:
    """A call's failure, with the error's nearest class of Python's own that code can catch."""
    failure = to_failure(error, source)
    if isinstance(error, FailureError) and error.__cause__ is not None:
        error = error.__cause__
    built_in = (kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
    base = next((k for k in LIBRARY_ERRORS if isinstance(error, k)), next(built_in))
    own = None if type(error) in (base, FailureError) else type(error).__name__
    return ToolResult(failure=failure, raised=class_name(base), raised_as=own)


def must_raise(error: BaseException) -> bool:
    """Misuse, refused credentials and unknown models: no retry or replan can help."""
    return isinstance(error, ConfigurationError) or is_refusal(error)


def to_failure(error: BaseException, source: Any = None) -> Failure:
    """The error in words that are safe to show and store. `source` is its model or tool."""
    if isinstance(error, FailureError):
        return error.failure
    is_ours = isinstance(error, PlanAndExecuteError)
    words = str(error) if is_ours else f"{type(error).__name__}: {error}".removesuffix(": ")
    message = safe_message(words, source)
    if not is_transient(error):
        return Failure(message)
    return Failure(message, "transient", retry_after(error), requests_made(error, source))


def safe_message(text: str, source: Any = None) -> str:
    return excerpt(redact(text, _secrets(source)), _MESSAGE_CHARS)


def scrubbed(error: BaseException, source: Any) -> BaseException:
    """The same error, without any key that a server echoed into its text or its causes'."""
    secrets = _secrets(source)
    for link in causes(error):
        link.args = tuple(redact(a, secrets) if isinstance(a, str) else a for a in link.args)
    return error


def _secrets(source: Any) -> list[str]:
    """The keys that a model, a tool, or the API wrapper behind a tool holds."""
    source = unwrapped(source)
    wrapper = getattr(getattr(source, "func", None), "__self__", None)
    holders = (source, wrapper, getattr(source, "api_wrapper", None))
    fields = (field for holder in holders for field in getattr(holder, "__dict__", {}).items())
    found = (
        value.get_secret_value() if isinstance(value, SecretStr) else value
        for name, value in fields
        if isinstance(value, SecretStr) or name.endswith("api_key")
    )
    return [secret for secret in found if isinstance(secret, str) and len(secret) >= 8]
