"""Finding a local model's GGUF file: on disk, in the cache, or on the hub."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import filelock
import huggingface_hub as hub
from huggingface_hub import constants

from plan_and_execute._models import conversion
from plan_and_execute._plan.errors import ConfigurationError
from plan_and_execute._plan.values.redaction import redact

PREFERRED = "unsloth/Qwen3-4B-Instruct-2507-GGUF/Qwen3-4B-Instruct-2507-Q4_K_M.gguf"
FALLBACK = "HuggingFaceTB/SmolLM3-3B"

T = TypeVar("T")

_HUB_NAME = re.compile(r"(?P<repo>\w[\w.-]*/\w[\w.-]*)(?:/(?P<file>.+\.gguf))?", re.IGNORECASE)
_DESCRIPTION = ("config.json", "tokenizer.json", "tokenizer_config.json")
_SHARD = re.compile(r"model(-\d+-of-\d+)?\.safetensors")
_BEST_SIZES = ("Q4_K_M", "Q8_0", "Q5_K_M", "Q4_0")


class _UnavailableError(ConfigurationError):
    """The hub cannot be reached, or will not give this model."""


@dataclass(frozen=True, slots=True)
class WeightFinder:
    """Finds a model's GGUF file, and downloads or converts it if it is not here yet."""

    confirm_download: Callable[[str], bool]
    notify: Callable[[str], None]

    def find(self, spec: str | None) -> Path:
        """The file for a GGUF path, a hub repository, a file in one, or the default model.

        The hub is not contacted for a model that is in the cache.
        """
        if spec is None:
            return self._default()
        path = Path(spec).expanduser()
        if path.is_file():
            return path.resolve()
        name = _HUB_NAME.fullmatch(spec)
        if name is None or name["repo"].lower().endswith(".gguf"):
            raise ConfigurationError(
                f"{spec!r} is neither a GGUF file nor a hub repository such as {FALLBACK}."
            )
        return _cached(spec) or self._fetch(spec, name["repo"], name["file"])

    def _default(self) -> Path:
        if path := _cached(PREFERRED) or _cached(FALLBACK):
            return path
        try:
            return self.find(PREFERRED)
        except _UnavailableError as error:
            self.notify(f"{error} Using {FALLBACK} instead.")
        return self.find(FALLBACK)

    def _fetch(self, spec: str, repo: str, file: str | None) -> Path:
        try:
            stem = _cache_stem(spec)
            stem.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(f"{stem}.lock"):
                # Another process may have finished the job while this one waited.
                return _cached(spec) or self._download_or_convert(repo, file, stem)
        except OSError as error:
            raise ConfigurationError(
                f"Cannot save {repo}: {error}. Set HF_HOME to a writable folder with free space."
            ) from error

    def _download_or_convert(self, repo: str, file: str | None, stem: Path) -> Path:
        files = _ask_hub(repo, lambda: hub.model_info(repo, timeout=30).siblings or [])
        names = [entry.rfilename for entry in files]
        if file := file or _best_gguf(names):
            return self._download(repo, [file]) / file
        shards = [name for name in names if _SHARD.fullmatch(name)]
        if not (shards and set(_DESCRIPTION) <= set(names) and (family := _family_of(repo))):
            raise ConfigurationError(
                f"{repo} has no single GGUF file, and only SmolLM2, SmolLM3 and Granite 3 can be "
                "converted. Name a repository of GGUF files; such names mostly end in -GGUF."
            )
        small = [name for name in names if name in (*_DESCRIPTION, "chat_template.jinja")]
        folder = self._download(repo, shards, small)
        self.notify(f"Converting {repo} for llama.cpp. This is done once.")
        unfinished = Path(f"{stem}.partial")
        try:
            conversion.convert(folder, unfinished, family)
            return unfinished.replace(f"{stem}-{family.quantization}.gguf")
        finally:
            unfinished.unlink(missing_ok=True)

    def _download(self, repo: str, large: Sequence[str], small: Sequence[str] = ()) -> Path:
        """The folder that holds the files."""
        files = [*small, *large]
        found = _ask_hub(repo, lambda: [hub.hf_hub_download(repo, f, dry_run=True) for f in large])
        if sizes := [each.file_size or 0 for each in found if each.will_download]:
            what = f"{repo} ({sum(sizes) / 1e9:.1f} GB)"
            if not self.confirm_download(f"Download {what} from huggingface.co?"):
                raise ConfigurationError(f"{repo} was not downloaded, so there is no model to run.")
            self.notify(f"Downloading {what}.")
        paths = _ask_hub(repo, lambda: [hub.hf_hub_download(repo, file) for file in files])
        return Path(paths[-1]).parents[files[-1].count("/")]


def cache_folder() -> Path:
    return Path(constants.HF_ASSETS_CACHE, "plan-and-execute")


def _cache_stem(spec: str) -> Path:
    return cache_folder() / re.sub(r"[^\w.-]", "--", spec)


def _cached(spec: str) -> Path | None:
    stem = _cache_stem(spec)
    if converted := max(stem.parent.glob(f"{stem.name}-Q?_0.gguf"), default=None):
        return converted
    owner, name, *file = spec.split("/", 2)
    snapshots = Path(constants.HF_HUB_CACHE, f"models--{owner}--{name}", "snapshots")
    found = {
        path.relative_to(snapshot).as_posix(): path
        for snapshot in sorted(snapshots.glob("*"))
        for path in snapshot.rglob("*.gguf")
        if path.is_file()
    }
    return found.get(file[0] if file else _best_gguf(list(found)) or "")


def _best_gguf(names: Sequence[str]) -> str | None:
    whole = [
        name
        for name in sorted(names)
        if name.endswith(".gguf") and not re.search(r"mmproj|imatrix|-of-\d+\.gguf", name)
    ]
    best = (name for size in _BEST_SIZES for name in whole if size in name.upper())
    return next(best, whole[0] if whole else None)


def _family_of(repo: str) -> conversion.Family | None:
    paths = _ask_hub(repo, lambda: [hub.hf_hub_download(repo, name) for name in _DESCRIPTION[:2]])
    return conversion.family_of(*(conversion.read_json(Path(path)) for path in paths))


def _ask_hub(repo: str, request: Callable[[], T]) -> T:
    try:
        return request()
    except Exception as error:  # The hub's own errors, and those of its HTTP library.
        if isinstance(error, OSError) and error.errno:
            raise  # The disk's fault, which another model would meet too.
        status = getattr(getattr(error, "response", None), "status_code", None)
        reason = f"HTTP {status}" if status else redact(str(error)).strip().partition("\n")[0]
        raise _UnavailableError(f"Cannot get {repo} from the hub ({reason}).") from None
