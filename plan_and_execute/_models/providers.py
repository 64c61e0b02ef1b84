"""The providers that speak OpenAI's protocol, and so need only langchain-openai."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from plan_and_execute._plan.errors import ConfigurationError
from plan_and_execute._plan.limits import OLLAMA_CONTEXT_TOKENS
from plan_and_execute._plan.values.redaction import redact

if TYPE_CHECKING:
    from langchain_openai import ChatOpenAI

TIMEOUT = 120
"""Seconds of silence after which a request fails."""
SLOW_TIMEOUT = 900
"""The same for a model on this machine, which may take minutes to read a prompt."""

_NO_KEY = "unused"  # Given no key at all, the client would send OPENAI_API_KEY.
_OLLAMA_PORT = 11434


@dataclass(frozen=True, slots=True)
class Provider:
    prefix: str
    """Its settings are `<prefix>_API_KEY`, `_BASE_URL`, `_MODEL`, `_TEMPERATURE`, `_MAX_TOKENS`."""
    url: str
    default_model: str | None
    """`None` means the first that the server lists."""
    chosen_by: tuple[str, ...]
    """The settings that select it when no model is named."""
    url_aliases: tuple[str, ...] = ()
    model_names: tuple[str, ...] = ()
    """How the names of its models start."""
    no_thinking: Mapping[str, Any] = field(default_factory=dict)
    """What a request says to turn thinking off."""


OPENAI = Provider(
    "OPENAI",
    "https://api.openai.com/v1",
    "gpt-5.4-mini",
    chosen_by=("OPENAI_API_KEY", "OPENAI_BASE_URL", "OPENAI_API_BASE"),
    url_aliases=("OPENAI_API_BASE",),
    model_names=("gpt-", "chatgpt", "o1", "o3", "o4"),
)
# Thinking is turned off for the next two: with it they reject some requests that carry tools.
DEEPSEEK = Provider(
    "DEEPSEEK",
    "https://api.deepseek.com",
    "deepseek-flash",
    chosen_by=("DEEPSEEK_API_KEY",),
    url_aliases=("DEEPSEEK_API_BASE",),
    model_names=("deepseek",),
    no_thinking={"thinking": {"type": "disabled"}},
)
QWEN = Provider(
    "DASHSCOPE",
    "https://dashscope.aliyuncs.com/compatible-mode/v1",
    "qwen-plus",
    chosen_by=("DASHSCOPE_API_KEY",),
    url_aliases=("DASHSCOPE_API_BASE",),
    model_names=("qwen",),
    no_thinking={"enable_thinking": False},
)
OLLAMA = Provider(
    "OLLAMA",
    f"http://127.0.0.1:{_OLLAMA_PORT}/v1",
    None,
    chosen_by=("OLLAMA_MODEL", "OLLAMA_BASE_URL", "OLLAMA_HOST"),
    url_aliases=("OLLAMA_HOST",),
)
PROVIDERS = {
    "openai": OPENAI,
    "deepseek": DEEPSEEK,
    "qwen": QWEN,
    "dashscope": QWEN,
    "ollama": OLLAMA,
}
"""By name, in the order in which the environment is searched."""


def connect(provider: Provider, model: str | None, settings: Mapping[str, str]) -> "ChatOpenAI":
    """A client for one of the provider's models, built from that provider's settings alone."""
    url = _url(provider, settings)
    key = _key(provider, url, settings)
    model = model or settings.get(f"{provider.prefix}_MODEL") or provider.default_model
    model = model or _first_model(url, key)
    timeout = SLOW_TIMEOUT if provider is OLLAMA else TIMEOUT
    options: dict[str, Any] = {"timeout": timeout, "stream_chunk_timeout": timeout}
    if (temperature := read_number(settings, f"{provider.prefix}_TEMPERATURE", float)) is not None:
        options["temperature"] = temperature
    max_tokens = read_number(settings, f"{provider.prefix}_MAX_TOKENS", int, least=1)
    if provider is OPENAI:
        organization = settings.get("OPENAI_ORG_ID") or settings.get("OPENAI_ORGANIZATION")
        if url != OPENAI.url and model.lower().startswith(DEEPSEEK.model_names):
            options["extra_body"] = dict(DEEPSEEK.no_thinking)
        return _client(model, url, key, max_tokens=max_tokens, organization=organization, **options)
    if provider is OLLAMA:  # it drops what does not fit in silence, and does not tell its window
        window = read_number(settings, "OLLAMA_CONTEXT_LENGTH", int) or OLLAMA_CONTEXT_TOKENS
        options["metadata"] = {"plan_and_execute": {"context_tokens": window}}
    # ChatOpenAI would rename the limit to `max_completion_tokens`, which these ignore.
    body = {**provider.no_thinking, **({"max_tokens": max_tokens} if max_tokens else {})}
    return separate_client(model, url, key, extra_body=body or None, **options)


def separate_client(model: str, url: str, key: str, **options: Any) -> "ChatOpenAI":
    """A client for a server that is not OpenAI's, which sends it nothing meant for OpenAI."""
    llm = _client(model, url, key, openai_proxy=None, use_responses_api=False, **options)
    llm.openai_organization = None
    for client in (llm.root_client, llm.root_async_client):
        # These come from OPENAI_* variables, and no argument turns that off.
        client.organization = client.project = client.admin_api_key = None
        client._custom_headers = {}
    return llm


def read_number(
    settings: Mapping[str, str], name: str, kind: type[int] | type[float], *, least: int = 0
) -> Any:
    """A numeric setting, or `None` if it is not set."""
    if name not in settings:
        return None
    try:
        number = float(settings[name])
    except ValueError:
        number = math.nan
    if not least <= number < math.inf or kind(number) != number:
        wanted = "a whole number" if kind is int else "a number"
        raise ConfigurationError(
            f"{name} must be {wanted}, {least} or more, not {redact(settings[name])!r}."
        )
    return kind(number)


def _client(model: str, url: str, key: str, **options: Any) -> "ChatOpenAI":
    from langchain_openai import ChatOpenAI

    from plan_and_execute._models.thinking_switch import SWITCHES, ChatWithoutThinking

    has_switch = not SWITCHES.isdisjoint(options.get("extra_body") or ())
    options |= {"model": model, "base_url": url, "api_key": key}
    # The engine retries, so the client must not multiply its attempts.
    client = ChatWithoutThinking if has_switch else ChatOpenAI
    return client(max_retries=0, stream_usage=True, **options)


def _key(provider: Provider, url: str, settings: Mapping[str, str]) -> str:
    name = f"{provider.prefix}_API_KEY"
    if name not in settings:
        if provider is OLLAMA or url != provider.url:
            return _NO_KEY
        raise ConfigurationError(f"This model needs {name}. Set it in the environment or in .env.")
    if not (settings[name].isascii() and settings[name].isprintable()):
        raise ConfigurationError(
            f"{name} has a character that no key has, such as a curly quote. Paste it again."
        )
    return settings[name]


def _url(provider: Provider, settings: Mapping[str, str]) -> str:
    names = (f"{provider.prefix}_BASE_URL", *provider.url_aliases)
    name = next((name for name in names if name in settings), None)
    if name is None:
        return provider.url
    url = settings[name].rstrip("/").removesuffix("/chat/completions")
    try:
        url = _ollama_url(url) if provider is OLLAMA else url
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    raise ConfigurationError(
        f"{name} must be an address such as {provider.url}, not {redact(settings[name])!r}."
    )


def _ollama_url(host: str) -> str:
    """Ollama's own setting may leave out the scheme and port, or name every interface."""
    if "://" not in host:
        host = "http://" + host + ("" if urlsplit("//" + host).port else f":{_OLLAMA_PORT}")
    for everywhere in ("//0.0.0.0:", "//:"):
        host = host.replace(everywhere, "//127.0.0.1:")
    return host.removesuffix("/v1") + "/v1"


def _first_model(url: str, key: str) -> str:
    import openai

    client = separate_client("any", url, key, timeout=10).root_client
    try:
        names = [model.id for model in client.models.list().data or ()]
    except openai.OpenAIError as error:
        raise ConfigurationError(
            redact(f"Cannot list Ollama's models at {url} ({error}). ", [key])
            + "Start Ollama, or choose another model with PLAN_AND_EXECUTE_MODEL."
        ) from None
    for name in names:
        if "embed" not in name:
            return str(name)
    raise ConfigurationError("Ollama has no chat model. Pull one, and name it in OLLAMA_MODEL.")
