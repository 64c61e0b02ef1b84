"""The client inside a model, and the retries that it makes by itself."""

from typing import Any

from langchain_core.exceptions import IncompleteStreamError
from langchain_core.runnables.retry import RunnableRetry

from plan_and_execute._core.classes import is_one_of
from plan_and_execute._runtime.client_errors import http_status, is_lost_connection, is_timeout

_IN_STREAM = ("APIError", "EventStreamError", "OpenAIResponsesServerError")
_BOTOCORE_ATTEMPTS = {"legacy": 5, "standard": 3, "adaptive": 3}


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
