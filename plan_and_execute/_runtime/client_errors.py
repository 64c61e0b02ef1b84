"""The clients of providers and services: their errors, and the retries that they make themselves.

LangChain's own classes come first. The clients share no base class and we import none of them, so
what LangChain leaves unsorted is known by its class's name or its fields.
"""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from langchain_core.exceptions import (
    IncompleteStreamError,
    ModelAuthenticationError,
    ModelError,
    ModelNotFoundError,
    ModelPermissionDeniedError,
)
from langchain_core.runnables.retry import RunnableRetry

from plan_and_execute._plan.surprises import leaves_doubt
from plan_and_execute._plan.values.classes import is_one_of

_IN_STREAM = ("APIError", "EventStreamError", "OpenAIResponsesServerError")
_BOTOCORE_ATTEMPTS = {"legacy": 5, "standard": 3, "adaptive": 3}
REFUSED_BY_PROVIDER = (ModelAuthenticationError, ModelPermissionDeniedError, ModelNotFoundError)

_REFUSED_STATUSES = (401, 402, 403, 404)
_CONNECTION_ERRORS = (
    "APIConnectionError",
    "BrokenResourceError",
    "ChunkedEncodingError",
    "ClientConnectionError",
    "ClientPayloadError",
    "ClosedResourceError",
    "ConnectionClosedError",
    "ConnectionError",
    "EndOfStream",
    "IncompleteRead",
    "NetworkError",
    "RemoteProtocolError",
)
_NEVER_CONNECTED = (
    "ClientConnectorError",
    "ConnectError",
    "ConnectionRefusedError",
    "NewConnectionError",
    "gaierror",
)
# A stream has begun with status 200, so an error inside it has only a name.
_STATUS_IN_STREAM = {
    "api_error": 500,
    "internalServerException": 500,
    "modelStreamErrorException": 500,
    "overloaded_error": 529,
    "rate_limit_error": 429,
    "server_error": 500,
    "serviceUnavailableException": 503,
    "throttlingException": 429,
    "timeout_error": 504,
}
_BEDROCK_OPERATIONS = ("Converse", "InvokeModel")
_MCP_TIMEOUT, _MCP_CLOSED, _MCP_UNPARSED = -32001, -32000, -32700
# The SDK gives its own errors the codes of a server's, so only their words tell them apart.
_MCP_HTTP_ERROR = "Server returned an error response"
_MCP_UNREADABLE = re.compile(
    r"Invalid (structured content|schema for tool)|Converting MCP audio|Unknown MCP content"
    r"|Tool .* (did not return structured content|ran, but)|\d+ validation errors? for .*CallTool"
    r"|SSE stream failed|Unexpected content type|server answered a request with 202"
)


class UnreadableResultError(Exception):
    """A tool has returned, and what it returned cannot be read."""


class NotMadeError(Exception):
    """A failure that did nothing, whatever its text says, or the cause of one."""


def unwrapped(model: Any) -> Any:
    """The model inside `bind`, `with_config` or `with_retry`."""
    while hasattr(model, "bound"):
        model = model.bound
    return model


def requests_made(error: BaseException, model: Any) -> int:
    """How many requests a transient error stands for, so that our retries never multiply them."""
    requests = _client_attempts(unwrapped(model)) if _is_retried_by_clients(error) else 1
    while hasattr(model, "bound"):
        if isinstance(model, RunnableRetry) and _is_caught(error, model.retry_exception_types):
            requests *= model.max_attempt_number
        model = model.bound
    return requests


def _is_caught(error: BaseException, by: Any) -> bool:
    return isinstance(error, by) if isinstance(by, tuple | type) else bool(by(error))


def _is_retried_by_clients(error: BaseException) -> bool:
    """A client retries a request that fails, but not a reply that goes wrong after status 200."""
    if isinstance(error, IncompleteStreamError):
        return False
    if (status := http_status(error)) is not None:
        return status != 200
    return is_timeout(error) or is_lost_connection(error) or not is_one_of(error, _IN_STREAM)


def _client_attempts(model: Any) -> int:
    if is_one_of(model, ["ChatBedrockConverse", "ChatBedrock"]):
        settings = getattr(getattr(model.client, "meta", None), "config", None)
        if isinstance(asked := getattr(settings, "retries", None), dict):
            return int(asked.get("total_max_attempts") or _BOTOCORE_ATTEMPTS[asked["mode"]])
    retries = getattr(getattr(model, "root_client", None) or model, "max_retries", 0)
    if not isinstance(retries, int):
        return 1
    counts_attempts = is_one_of(model, ["ChatGoogleGenerativeAI"])
    return max(retries, 1) if counts_attempts else retries + 1


def is_refusal(error: BaseException) -> bool:
    """Whether a provider refused the key, has no credit for it, or does not know the model."""
    if getattr(error, "code", None) == "insufficient_quota":
        return True
    if isinstance(error, REFUSED_BY_PROVIDER) or is_one_of(error, ["AuthenticationError"]):
        return True
    if str(getattr(error, "operation_name", "")).startswith(_BEDROCK_OPERATIONS):
        return status_of(error) in _REFUSED_STATUSES or "model identifier is invalid" in str(error)
    if any(detail.get("reason") == "API_KEY_INVALID" for detail in _google_details(error)):
        return True
    return getattr(error, "status_code", None) in _REFUSED_STATUSES


def is_transient(error: BaseException) -> bool:
    """Whether the same request may work later."""
    if getattr(error, "code", None) == "insufficient_quota":
        return False
    if getattr(error, "is_retryable", False):
        return True
    if (status := status_of(error)) is not None:
        return status in (408, 425, 429) or (status >= 500 and status != 501)
    if is_timeout(error) or is_lost_connection(error) or _has_lost_its_status(error):
        return True
    reason = getattr(error, "reason", None) or error.__cause__
    if isinstance(reason, BaseException) and is_one_of(reason, ["MCPError"]):
        return is_transient(reason)
    is_cut_short = any(is_one_of(each, ["IncompleteRead"]) for each in error.args)
    return is_cut_short or isinstance(reason, ConnectionError | TimeoutError)


def may_have_happened(error: BaseException) -> bool:
    """Whether a call timed out, or lost its connection or its result, and may have had effects."""
    linked = list(causes(error))
    if any(is_timeout(cause) or status_of(cause) in (408, 502, 504, 520, 524) for cause in linked):
        return True
    if any(_is_unreadable_result(cause) or _has_lost_its_status(cause) for cause in linked):
        return True
    if any(isinstance(each, NotMadeError) or is_one_of(each, _NEVER_CONNECTED) for each in linked):
        return False
    # An error about the arguments quotes them, and one may be called `timeout`.
    is_misuse = any(is_one_of(cause, ["TypeError", "ValidationError"]) for cause in linked)
    return any(map(is_lost_connection, linked)) or (not is_misuse and leaves_doubt(str(error)))


def _is_unreadable_result(error: BaseException) -> bool:
    """The call has been carried out, and the client refuses its reply."""
    if isinstance(error, UnreadableResultError) or _has_mcp_code(error, _MCP_UNPARSED, ""):
        return True
    is_of_sdk = is_one_of(error, ["MCPError", "RuntimeError", "ValueError"])
    return is_of_sdk and bool(_MCP_UNREADABLE.match(str(error)))


def _has_lost_its_status(error: BaseException) -> bool:
    """The MCP SDK reports a busy server and a gateway's timeout alike."""
    return is_one_of(error, ["MCPError"]) and str(error) == _MCP_HTTP_ERROR


def is_timeout(error: BaseException) -> bool:
    names = (kind.__name__ for kind in type(error).__mro__)
    is_named_so = any("Timeout" in name or name == "DeadlineExceeded" for name in names)
    return is_named_so or _has_mcp_code(error, _MCP_TIMEOUT, "time")


def is_lost_connection(error: BaseException) -> bool:
    return is_one_of(error, _CONNECTION_ERRORS) or _has_mcp_code(error, _MCP_CLOSED, "closed")


def _has_mcp_code(error: BaseException, code: int, word: str) -> bool:
    """Servers use these codes for errors of their own too, so the message must agree."""
    is_mcp = is_one_of(error, ["MCPError"]) and getattr(error, "code", None) == code
    return is_mcp and word in str(error).lower()


def causes(error: BaseException) -> Iterator[BaseException]:
    """The error and those that it wraps, in any of the ways that libraries wrap one."""
    seen, waiting = set(), [error]
    while waiting:
        if id(link := waiting.pop()) not in seen:
            seen.add(id(link))
            yield link
            wrapped = [link.__cause__, link.__context__, getattr(link, "reason", None), *link.args]
            wrapped += link.exceptions if isinstance(link, BaseExceptionGroup) else ()
            waiting += [each for each in wrapped if isinstance(each, BaseException)]


def status_of(error: BaseException) -> int | None:
    """The HTTP status, or for an error inside a stream, the one that it stands for."""
    if (status := http_status(error)) not in (None, 200):
        return status
    body = getattr(error, "body", None)
    names = (
        _field(body, "error", "type"),
        _field(body, "type"),
        _field(getattr(error, "response", None), "Error", "Code"),
    )
    return next(filter(None, (_STATUS_IN_STREAM.get(str(name)) for name in names)), status)


def http_status(error: BaseException) -> int | None:
    """The status of the response in which the error came."""
    error = _of_client(error)
    response = getattr(error, "response", None)
    places = (
        getattr(error, "status_code", None),
        getattr(error, "status", None),
        getattr(response, "status_code", None),
        getattr(response, "status", None),
        _field(response, "ResponseMetadata", "HTTPStatusCode"),
    )
    return next((status for status in places if isinstance(status, int) and status > 0), None)


def retry_after(error: BaseException) -> float | None:
    """The seconds that the server asked us to wait."""
    response = getattr(error, "response", error)
    headers = getattr(response, "headers", _field(response, "ResponseMetadata", "HTTPHeaders"))
    asked = [getattr(error, "retry_after", None)]
    if hasattr(headers, "get"):
        asked += [headers.get("Retry-After"), headers.get("retry-after")]
    asked += [str(each.get("retryDelay", "")).removesuffix("s") for each in _google_details(error)]
    return seconds_to_wait(next(filter(None, asked), None))


def seconds_to_wait(asked: Any) -> float | None:
    """A `Retry-After`, which is seconds or a date, as seconds."""
    with suppress(TypeError, ValueError):
        return max(0.0, float(asked))
    with suppress(TypeError, ValueError):
        return max(0.0, parsedate_to_datetime(asked).timestamp() - time.time())
    return None


def _google_details(error: BaseException) -> list[Mapping[str, Any]]:
    details = _field(getattr(_of_client(error), "details", None), "error", "details")
    return [d for d in details if isinstance(d, Mapping)] if isinstance(details, list) else []


def _of_client(error: BaseException) -> BaseException:
    """Some of LangChain's errors keep none of the fields of the one that they stand for."""
    is_bare = isinstance(error, ModelError) and not hasattr(error, "response")
    return error.__cause__ if is_bare and error.__cause__ is not None else error


def _field(data: Any, *path: str) -> Any:
    for key in path:
        data = data.get(key) if isinstance(data, Mapping) else None
    return data
