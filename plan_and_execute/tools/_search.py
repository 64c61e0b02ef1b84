"""Web search through SerpAPI or Tavily."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import requests
from langchain_core.tools import BaseTool, StructuredTool, ToolException

from plan_and_execute._models.env import read_settings
from plan_and_execute._plan.errors import ConfigurationError, import_extra
from plan_and_execute._plan.values.redaction import redact
from plan_and_execute._plan.values.text import excerpt, to_text
from plan_and_execute._runtime.client_errors import seconds_to_wait

_MAX_RESULTS = 5
_MAX_SNIPPET = 1000
_SERPAPI_NO_HITS = "returned any results"  # it reports this as an error
_MAX_FIELDS = 30
_LEADING_FIELDS = ("title", "answer", "result", "snippet", "description", "list", "price")
_FOR_DISPLAY = re.compile(r"type|kgmid|\w*(?:_links?|thumbnails?|images?|icon|favicon|_stick)")


class SearchError(ToolException):
    """The service answered with an error. The attributes say whether and when to try again."""

    def __init__(
        self, message: str, status_code: int = 0, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.status_code = status_code
        self.retry_after = retry_after


@dataclass(frozen=True, repr=False)
class _Service:
    """One search provider: how to send it a query, and how to read its reply."""

    name: str
    key: str
    send: Callable[[str], requests.Response]
    read: Callable[[dict[str, Any]], list[str]]
    """From a reply to the paragraphs of the result."""


def web_search(*, timeout: float = 30) -> BaseTool:
    """A read-only tool, `web_search(query)`, that gives the top results as text with their links.

    It uses SerpAPI if `SERPAPI_API_KEY` is set, in the environment or `.env`, and otherwise
    Tavily if `TAVILY_API_KEY` is.

    Args:
        timeout: Seconds that the service may stay silent.

    Raises:
        ConfigurationError: Neither key is set, or the service's extra is not installed.
    """
    if not timeout > 0:
        raise ConfigurationError(f"timeout must be more than 0 seconds, not {timeout!r}.")
    settings = read_settings()
    if key := settings.get("SERPAPI_API_KEY"):
        service = _serpapi(key, timeout)
    elif key := settings.get("TAVILY_API_KEY"):
        service = _tavily(key, settings.get("TAVILY_BASE_URL"), timeout)
    else:
        raise ConfigurationError(
            "web_search() needs a key. Set SERPAPI_API_KEY (SerpAPI) or TAVILY_API_KEY (Tavily), "
            "in the environment or in .env."
        )

    def search(query: str) -> str:
        if not query.strip():
            raise ToolException("The query is empty. Say what to search for.")
        return "\n\n".join(service.read(_ask(service, query))) or "No results found."

    return StructuredTool.from_function(
        search,
        name="web_search",
        description="Search the web. Gives the top results as text, with links.",
        metadata={"read_only": True},
    )


def _ask(service: _Service, query: str) -> dict[str, Any]:
    response = _send(service, query)
    try:
        reply = response.json()
    except ValueError:
        reply = None
    status = response.status_code
    if not isinstance(reply, dict):
        problem = "the reply is not search results"
        status = 502 if response.ok else status  # a proxy's page, or a reply cut short
    elif (response.ok and not reply.get("error")) or _SERPAPI_NO_HITS in str(reply.get("error")):
        return reply
    else:
        detail = reply.get("error") or reply.get("detail") or response.reason
        problem = to_text(detail.get("error", detail) if isinstance(detail, dict) else detail)
    problem = excerpt(redact(problem, [service.key]), 300)
    message = f"{service.name} failed (HTTP {response.status_code}): {problem}"
    raise SearchError(message, status, seconds_to_wait(response.headers.get("Retry-After")))


def _send(service: _Service, query: str) -> requests.Response:
    failure: Exception
    try:
        return service.send(query)
    except requests.Timeout:
        failure = TimeoutError(f"{service.name} did not answer in time.")
    except ValueError:
        failure = ToolException(f"The query, key or URL for {service.name} cannot be sent.")
    except requests.RequestException as error:
        failure = ConnectionError(f"{service.name} cannot be reached ({type(error).__name__}).")
    # Raised out here so that the original, which quotes the key, is not even its context.
    raise failure


def _serpapi(key: str, timeout: float) -> _Service:
    client = import_extra("serpapi", "serpapi").SerpApiClient
    logging.getLogger("urllib3.connectionpool").addFilter(_hide_key_in_url)

    def send(query: str) -> requests.Response:
        parameters = {"q": query, "api_key": key, "output": "json"}
        response: requests.Response = client(parameters, "google", timeout).get_response()
        return response

    def read(reply: dict[str, Any]) -> list[str]:
        hits = _objects(reply.get("organic_results")) or _objects(reply.get("news_results"))
        boxes = _objects(reply.get("answer_box")) + _objects(reply.get("knowledge_graph"))
        return [*filter(None, map(_direct_answer, boxes)), *_listed(hits, "link", "snippet")]

    return _Service("SerpAPI", key, send, read)


def _hide_key_in_url(record: logging.LogRecord) -> bool:
    """SerpAPI takes its key in the URL, and urllib3 logs every URL."""
    if "api_key=" in (message := record.getMessage()):
        record.msg, record.args = redact(message), ()
    return True


def _tavily(key: str, base_url: str | None, timeout: float) -> _Service:
    tavily = import_extra("langchain_tavily._utilities", "tavily")

    def send(query: str) -> requests.Response:
        # Not through langchain-tavily's own call, which has no timeout and drops Retry-After.
        return requests.post(
            f"{(base_url or tavily.TAVILY_API_URL).rstrip('/')}/search",
            json={"query": query, "max_results": _MAX_RESULTS},
            headers={"Authorization": f"Bearer {key}"},
            timeout=timeout,
        )

    def read(reply: dict[str, Any]) -> list[str]:
        return _listed(_objects(reply.get("results")), "url", "content")

    return _Service("Tavily", key, send, read)


def _objects(found: Any) -> list[dict[str, Any]]:
    items = found if isinstance(found, list) else [found]
    return [item for item in items if isinstance(item, dict)]


def _direct_answer(box: dict[str, Any]) -> str:
    """Each kind of box has fields of its own, so every plain one is kept."""
    plain = [name for name in box if _is_plain(box[name]) and not _FOR_DISPLAY.fullmatch(name)]
    names = dict.fromkeys(name for name in [*_LEADING_FIELDS, *plain] if box.get(name) is not None)
    return "\n".join(f"{name}: {_brief(box[name])}" for name in list(names)[:_MAX_FIELDS])


def _is_plain(value: Any) -> bool:
    is_texts = isinstance(value, list) and bool(value) and all(isinstance(v, str) for v in value)
    return is_texts or isinstance(value, str | int | float)


def _listed(hits: list[dict[str, Any]], link: str, snippet: str) -> list[str]:
    paragraphs = []
    for number, hit in enumerate(hits[:_MAX_RESULTS], 1):
        lines = [_brief(hit.get("title") or ""), hit.get(link), _brief(hit.get(snippet) or "")]
        paragraphs.append(f"{number}. " + "\n".join(str(line) for line in lines if line))
    return paragraphs


def _brief(value: Any) -> str:
    return excerpt(" ".join(to_text(value).split()), _MAX_SNIPPET)
