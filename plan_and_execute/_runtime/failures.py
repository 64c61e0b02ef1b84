"""What an exception means for a run: try again, fail the step, or raise."""

import time
from collections.abc import Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from langchain_core.exceptions import (
    IncompleteStreamError,
    ModelAuthenticationError,
    ModelNotFoundError,
    ModelPermissionDeniedError,
)
from pydantic import SecretStr

from plan_and_execute._core.classes import class_name, subclasses
from plan_and_execute._core.errors import ConfigurationError, PlanAndExecuteError
from plan_and_execute._core.redaction import redact
from plan_and_execute._core.text import excerpt
from plan_and_execute._engine.jobs import Failure, ToolResult

_MESSAGE_CHARS = 2000
REFUSED_BY_PROVIDER = (ModelAuthenticationError, ModelPermissionDeniedError, ModelNotFoundError)
# HTTP clients share no base class, and we import none of them.
_CONNECTION_ERRORS = frozenset(
    {
        "APIConnectionError",
        "ChunkedEncodingError",
        "ClientConnectionError",
        "ClientPayloadError",
        "ConnectionError",
        "IncompleteRead",
        "NetworkError",
        "RemoteProtocolError",
    }
)
_NEVER_CONNECTED = frozenset(
    {
        "ClientConnectorError",
        "ConnectError",
        "ConnectionRefusedError",
        "NewConnectionError",
        "gaierror",
    }
)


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


def builtin_base(error: BaseException) -> str:
    """The name of the error's nearest built-in class, which any process knows."""
    if isinstance(error, FailureError) and error.__cause__ is not None:
        error = error.__cause__
    return class_name(next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins"))


def must_raise(error: BaseException) -> bool:
    """Misuse, refused credentials and unknown models: no retry or replan can help."""
    if isinstance(error, (ConfigurationError, *REFUSED_BY_PROVIDER)):
        return True
    is_refused = getattr(error, "status_code", None) in (401, 402, 403, 404)
    return is_refused or type(error).__name__ == "AuthenticationError"


def to_failure(error: BaseException, source: Any = None) -> Failure:
    """The error in words that are safe to show and store. `source` is its model or tool."""
    if isinstance(error, FailureError):
        return error.failure
    is_ours = isinstance(error, PlanAndExecuteError)
    words = str(error) if is_ours else f"{type(error).__name__}: {error}".removesuffix(": ")
    message = safe_message(words, source)
    if not _is_transient(error):
        return Failure(message)
    # A client retries a request, but not a reply that breaks off.
    retries = 0 if isinstance(error, IncompleteStreamError) else _client_retries(source)
    return Failure(message, "transient", _retry_after(error), 1 + retries)


def safe_message(text: str, source: Any = None) -> str:
    return excerpt(redact(text, _secrets(source)), _MESSAGE_CHARS)


def scrubbed(error: BaseException, source: Any) -> BaseException:
    """The same error, without any key that a server echoed into its text or its causes'."""
    secrets = _secrets(source)
    for link in _causes(error):
        link.args = tuple(redact(a, secrets) if isinstance(a, str) else a for a in link.args)
    return error


def may_have_happened(error: BaseException) -> bool:
    """Whether a call timed out or lost its connection, so that its effect may happen anyway."""
    causes = list(_causes(error))
    if any(_is_timeout(cause) or _status(cause) in (408, 504, 524) for cause in causes):
        return True
    never_connected = any(_is_one_of(cause, _NEVER_CONNECTED) for cause in causes)
    return not never_connected and any(_is_one_of(cause, _CONNECTION_ERRORS) for cause in causes)


def _causes(error: BaseException) -> Iterator[BaseException]:
    """The error and those that it wraps, in any of the ways that libraries wrap one."""
    seen, waiting = set(), [error]
    while waiting:
        if id(link := waiting.pop()) not in seen:
            seen.add(id(link))
            yield link
            wrapped = [link.__cause__, link.__context__, getattr(link, "reason", None), *link.args]
            wrapped += link.exceptions if isinstance(link, BaseExceptionGroup) else ()
            waiting += [each for each in wrapped if isinstance(each, BaseException)]


def _is_timeout(error: BaseException) -> bool:
    names = (kind.__name__ for kind in type(error).__mro__)
    return any("Timeout" in name or name == "DeadlineExceeded" for name in names)


def _is_one_of(error: BaseException, names: frozenset[str]) -> bool:
    return any(kind.__name__ in names for kind in type(error).__mro__)


def unwrapped(model: Any) -> Any:
    """The model inside `bind`, `with_config` or `with_retry`."""
    while hasattr(model, "bound"):
        model = model.bound
    return model


def _is_transient(error: BaseException) -> bool:
    if getattr(error, "code", None) == "insufficient_quota":
        return False
    if getattr(error, "is_retryable", False):
        return True
    if isinstance(status := _status(error), int):
        return status in (408, 425, 429) or (status >= 500 and status != 501)
    if _is_timeout(error) or _is_one_of(error, _CONNECTION_ERRORS):
        return True
    reason = getattr(error, "reason", None) or error.__cause__
    return isinstance(reason, ConnectionError | TimeoutError)


def _status(error: BaseException) -> Any:
    response = getattr(error, "response", None)
    direct = getattr(error, "status_code", None) or getattr(error, "status", None)
    return direct or getattr(response, "status_code", None)


def _retry_after(error: BaseException) -> float | None:
    headers = getattr(getattr(error, "response", error), "headers", {})
    asked = getattr(error, "retry_after", None)
    if not asked and hasattr(headers, "get"):
        asked = headers.get("Retry-After") or headers.get("retry-after")
    if asked is None:
        return None
    try:
        return max(0.0, float(asked))
    except (TypeError, ValueError):
        pass
    try:
        return max(0.0, parsedate_to_datetime(asked).timestamp() - time.time())
    except (TypeError, ValueError):
        return None


def _client_retries(model: Any) -> int:
    model = unwrapped(model)
    retries = getattr(getattr(model, "root_client", None) or model, "max_retries", 0)
    return retries if isinstance(retries, int) else 0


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
