"""Choosing the model: from an object, a name, or the environment."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

from langchain_core.runnables import Runnable

from plan_and_execute._models.env import read_settings
from plan_and_execute._models.providers import OPENAI, PROVIDERS, TIMEOUT, Provider, connect
from plan_and_execute._plan.errors import ConfigurationError, install_command
from plan_and_execute._plan.values.redaction import redact

if TYPE_CHECKING:
    from langchain_core.language_models import BaseLanguageModel

Model: TypeAlias = Runnable[Any, Any] | str
"""A chat or completion model, perhaps bound or with fallbacks, or the name of one."""

_CHOICES = """\
No model is configured. Pass llm= (a LangChain model, or a name such as "openai:gpt-5.4-mini"), \
or set one of these in the environment or in .env:
  PLAN_AND_EXECUTE_MODEL   any such name
  OPENAI_API_KEY           OpenAI; with OPENAI_BASE_URL and OPENAI_MODEL, any compatible server
  DEEPSEEK_API_KEY         DeepSeek
  DASHSCOPE_API_KEY        Qwen
  OLLAMA_MODEL             Ollama
With no key, llm="local" runs a small model on this machine. It needs: """

# LangChain's other providers read only os.environ, so what is in `.env` is handed to them.
_SETTING_PREFIXES = {
    "claude": ["ANTHROPIC"],
    "google_genai": ["GOOGLE", "GEMINI", "GOOGLE_GEMINI"],
    "mistralai": ["MISTRAL"],
}
_ADDRESS_ENDINGS = ("API_URL", "API_BASE", "BASE_URL")  # in the order that the clients prefer
_AZURE_OPTIONS = {
    "azure_endpoint": ["AZURE_OPENAI_ENDPOINT"],
    "api_version": ["OPENAI_API_VERSION"],
}
_WITHOUT_CLIENT_OPTIONS = ("huggingface", "ibm")


class NoModelError(ConfigurationError):
    """No model was passed, and the environment names none."""


def resolve_model(
    spec: Model | None = None,
    *,
    confirm_download: Callable[[str], bool] | None = None,
    notify: Callable[[str], None] | None = None,
) -> Runnable[Any, Any]:
    """The model that `spec` names.

    Args:
        spec: A model, which is returned as it is; a name for `init_chat_model`; `"local"` or
            `"local:<hub repo or GGUF path>"`; or `None`, for the environment and `.env`.
        confirm_download: Passed to `load_local` if the model is a local one.
        notify: Likewise.

    Raises:
        NoModelError: `spec` is `None` and nothing is configured.
        ConfigurationError: The name or a setting is wrong, or a key or package is missing.
    """
    if spec is not None and not isinstance(spec, str):
        return spec
    settings = read_settings()
    name = settings.get("PLAN_AND_EXECUTE_MODEL") if spec is None else spec.strip()
    if name is None:
        return connect(_configured_provider(settings), None, settings)
    if not name:
        raise ConfigurationError('The model\'s name is empty. Give one such as "local".')
    prefix, _, model = (part.strip() for part in name.partition(":"))
    if prefix.lower() == "local":
        from plan_and_execute._models.local import load_local

        return load_local(model or None, confirm_download=confirm_download, notify=notify)
    if prefix.lower() in PROVIDERS:
        return connect(PROVIDERS[prefix.lower()], model or None, settings)
    if provider := _provider_of(name, settings):
        return connect(provider, name, settings)
    return _from_langchain(name, settings)


def _configured_provider(settings: Mapping[str, str]) -> Provider:
    for provider in PROVIDERS.values():
        if any(name in settings for name in provider.chosen_by):
            return provider
    raise NoModelError(_CHOICES + install_command("local"))


def _has_own_server(settings: Mapping[str, str]) -> bool:
    return "OPENAI_BASE_URL" in settings or "OPENAI_API_BASE" in settings


def _provider_of(model: str, settings: Mapping[str, str]) -> Provider | None:
    """The provider that a bare model name implies."""
    for provider in PROVIDERS.values():
        if model.lower().startswith(provider.model_names):
            has_key = f"{provider.prefix}_API_KEY" in settings
            return OPENAI if _has_own_server(settings) and not has_key else provider
    return None


def _from_langchain(name: str, settings: Mapping[str, str]) -> "BaseLanguageModel[Any]":
    from langchain.chat_models import init_chat_model

    options = _client_options(name, settings)
    try:
        model: BaseLanguageModel[Any] = init_chat_model(name, **options)
    except Exception as error:  # Each provider's package has errors of its own.
        if "Unable to infer model provider" not in str(error):
            reason = redact(str(error), [options.get("api_key", "")])
            raise ConfigurationError(f"Cannot load the model {name!r}: {reason}") from None
        if _has_own_server(settings):
            return connect(OPENAI, name, settings)
        raise ConfigurationError(
            f"Cannot tell who provides the model {redact(name)!r}. Write it as provider:model, "
            f"where the provider is local, {', '.join(PROVIDERS)} or another of LangChain's."
        ) from None
    return model


def _client_options(name: str, settings: Mapping[str, str]) -> dict[str, Any]:
    provider = name.partition(":" if ":" in name else "-")[0]
    if provider in _WITHOUT_CLIENT_OPTIONS:
        return {}
    prefixes = _SETTING_PREFIXES.get(provider, [provider.upper()])
    wanted = {"api_key": [f"{prefix}_API_KEY" for prefix in prefixes]}
    if provider == "azure_openai":
        wanted |= _AZURE_OPTIONS
    else:  # or a gateway's key would go to the provider's own address
        wanted["base_url"] = [f"{p}_{ending}" for p in prefixes for ending in _ADDRESS_ENDINGS]
    values = {
        option: [settings[n] for n in names if n in settings] for option, names in wanted.items()
    }
    found = {option: given[0] for option, given in values.items() if given}
    return {"timeout": TIMEOUT, "max_retries": 0, **found}
