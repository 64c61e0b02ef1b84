"""The embedded model: llama.cpp's server, running inside this process."""

import logging
import os
import secrets
import sys
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from plan_and_execute._models.env import read_settings
from plan_and_execute._models.prefixes import Prefixes
from plan_and_execute._models.providers import read_number, separate_client
from plan_and_execute._plan.errors import ConfigurationError, import_extra
from plan_and_execute._plan.limits import LOCAL_CONTEXT_TOKENS
from plan_and_execute._runtime import threads
from plan_and_execute._runtime.context import JobContext, current_context
from plan_and_execute._runtime.modes import Mode

if TYPE_CHECKING:
    from langchain_openai import ChatOpenAI

logger = logging.getLogger(__name__)

_SMALL_BELOW = 5e9  # parameters
_REPLY_TOKENS = 1024
_PROMPT_CACHE_MIB = 2048
_BATCH_TOKENS = 128
"""The server reports its progress only between batches."""
_WATCH_SECONDS = 1.0
_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


@dataclass(frozen=True, slots=True)
class _Server:
    handle: object
    """The server stops when this is collected."""
    url: str
    key: str = field(repr=False)
    parameters: int
    supports_tools: bool
    context_tokens: int
    http: Any = field(repr=False)
    """Our own client for it."""
    prefixes: Prefixes

    def before(self, request: Any) -> None:
        if (context := current_context()) is not None:
            threads.submit(lambda: self._watch(context))
        self.prefixes.load_for(request.content)

    async def abefore(self, request: Any) -> None:
        await Mode.ASYNC.call(self.before, None, request)

    def _watch(self, context: JobContext) -> None:
        """`step_timeout` begins again whenever the server gets on, with this request or another."""
        last = None
        while not wait([context.stop], _WATCH_SECONDS).done and context.models.running:
            if (progress := self.http.get("/slots").content) != last:
                last, context.last_try_began = progress, time.monotonic()


_servers: dict[Path, _Server] = {}
_starting = threading.Lock()


def load_local(
    spec: str | None = None,
    *,
    confirm_download: Callable[[str], bool] | None = None,
    notify: Callable[[str], None] | None = None,
) -> "ChatOpenAI":
    """A chat model that runs on this machine. Each file is loaded once per process.

    Args:
        spec: A GGUF file, a hub repository, or `owner/repository/file.gguf`. By default
            Qwen3-4B, or SmolLM3-3B where that cannot be had.
        confirm_download: Given a question before weights are downloaded. By default, yes.
        notify: Given each line of news. By default they are logged.

    Raises:
        ConfigurationError: The `local` extra is missing, the download was declined or failed,
            or the file is not a model.
    """
    for module in ("xllamacpp", "gguf", "huggingface_hub", "filelock"):
        import_extra(module, "local")
    from plan_and_execute._models.weights import WeightFinder, cache_folder

    settings = read_settings()
    max_tokens = read_number(settings, "PLAN_AND_EXECUTE_LOCAL_MAX_TOKENS", int, least=1)
    path = WeightFinder(confirm_download or (lambda _: True), notify or logger.warning).find(spec)
    name = path.stem.rpartition("--")[2]
    with _starting:
        if path not in _servers:
            (notify or logger.info)(f"Loading {name}.")
            _servers[path] = _start(path, cache_folder() / "prompts", settings)
    return _connect(_servers[path], name, max_tokens or _REPLY_TOKENS)


def _start(path: Path, prompts: Path, settings: Mapping[str, str]) -> _Server:
    import openai

    llama = import_extra("xllamacpp", "local")
    key = secrets.token_urlsafe()
    cores = read_number(settings, "PLAN_AND_EXECUTE_LOCAL_THREADS", int, least=1)
    context = read_number(settings, "PLAN_AND_EXECUTE_LOCAL_CONTEXT", int, least=256)
    params = llama.CommonParams()
    params.model.path = str(path)
    # The server answers any web page's requests, so it needs the key as well as loopback.
    params.hostnames, params.port, params.api_keys = ["127.0.0.1"], 0, [key]
    params.ui, params.verbosity = False, -1
    params.n_ctx, params.cache_ram_mib = context or LOCAL_CONTEXT_TOKENS, _PROMPT_CACHE_MIB
    params.cpuparams.n_threads = params.cpuparams_batch.n_threads = cores or _default_threads()
    params.n_batch, params.slot_save_path = _BATCH_TOKENS, f"{prompts}{os.sep}"
    with suppress(OSError):  # then every process reads the examples
        prompts.mkdir(parents=True, exist_ok=True)
    try:
        handle = llama.Server(params)
    except RuntimeError:
        raise ConfigurationError(
            f"llama.cpp cannot load {path}. It must be a whole GGUF model that fits in memory; "
            "if it is damaged, delete it and download it again."
        ) from None
    url = handle.listening_address
    headers = {"Authorization": f"Bearer {key}", "Connection": "close"}
    http = openai.DefaultHttpxClient(base_url=url, headers=headers, trust_env=False, timeout=None)
    size = http.get("/v1/models").json()["data"][0]["meta"]["n_params"]
    template = http.get("/props").json()["chat_template_caps"]
    # The server reads calls in a reply only if the template shows how they are written.
    supports_tools = template["supports_tools"] and template["supports_tool_calls"]
    prefixes = Prefixes(http, prompts, f"{path} {path.stat().st_mtime_ns}")
    return _Server(handle, url, key, size, supports_tools, params.n_ctx, http, prefixes)


def _default_threads() -> int:
    """About one per physical core that this process may use: more only slow llama.cpp down."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, max(4, (usable or 1) // 2), _quota(), 16)


def _quota() -> int:
    """How many cores' time a container may use, however many it sees."""
    try:
        allowed, period = map(int, _CPU_QUOTA.read_text().split())
    except (OSError, ValueError):  # there is none, or it is "max"
        return sys.maxsize
    return max(allowed // period, 1)


def _connect(server: _Server, name: str, max_tokens: int) -> "ChatOpenAI":
    import openai

    traits = {
        "small": server.parameters < _SMALL_BELOW,
        "tool_calling": "auto" if server.supports_tools else "text",
        "context_tokens": server.context_tokens,
    }
    # No proxy may come between us and loopback, and no connection may outlive its event loop.
    direct: dict[str, Any] = {"trust_env": False, "headers": {"Connection": "close"}}
    hooks: Any = {"request": [server.before]}
    async_hooks: Any = {"request": [server.abefore]}
    return separate_client(
        name,
        f"{server.url}/v1",
        server.key,
        temperature=0,
        max_tokens=max_tokens,
        timeout=None,  # it is silent while it reads, for as long as that takes
        stream_chunk_timeout=None,
        metadata={"plan_and_execute": traits},
        http_socket_options=(),
        http_client=openai.DefaultHttpxClient(**direct, event_hooks=hooks),
        http_async_client=openai.DefaultAsyncHttpxClient(**direct, event_hooks=async_hooks),
    )
