"""The bounds of a run."""

from dataclasses import dataclass, fields

from plan_and_execute._plan.errors import ConfigurationError

USUAL_CONTEXT_CHARS = 200_000
"""The budget of a model whose context window is unknown."""
LOCAL_CONTEXT_TOKENS = 8192
OLLAMA_CONTEXT_TOKENS = 4096
"""The least that Ollama gives a model by default."""
BRIEF_CHARS = 24_000
"""What suits that local window, and is enough wherever a part will do."""
_MAY_BE_ZERO = ("max_replans", "retries", "max_model_calls")
_MAY_BE_NONE = ("max_model_calls", "max_tokens", "step_timeout", "run_timeout", "max_context_chars")


@dataclass(frozen=True, kw_only=True)
class Limits:
    """A run that hits a limit returns its finished work, with an `error` that names the limit."""

    max_steps: int = 50
    """Steps in a run, over all its plans. A longer plan is refused before any effect."""
    max_items: int = 1000
    """Items in one `for_each`, and calls of one tool, or of `ask`, in one code step."""
    max_concurrency: int = 8
    """Steps and items that run at once, and likewise the calls of code steps."""
    max_replans: int = 2
    """Replans after failures."""
    max_step_calls: int = 15
    """Model calls in one step, one item or one `ask`."""
    max_model_calls: int | None = None
    """Model calls in a run, in all roles."""
    max_tokens: int | None = None
    """Once a run has used this many, no further model call starts."""
    step_timeout: float | None = 300
    """Seconds for one step or item, one plan or one summary. In code, for each call or `ask`."""
    run_timeout: float | None = None
    """Seconds for a run, less time spent paused."""
    retries: int = 2
    """Further attempts at a model call or read-only tool call, after a transient error."""
    max_context_chars: int | None = None
    """Characters of results in one prompt. By default, what fits the models' context window."""
    code_timeout: float = 10
    """Seconds of a code step's own computing. Waiting for a tool or a model does not count."""
    max_code_megabytes: int = 256
    """Memory of one code step."""

    def __post_init__(self) -> None:
        for name in (field.name for field in fields(self)):
            value = getattr(self, name)
            if value is None and name in _MAY_BE_NONE:
                continue
            is_seconds = name.endswith("_timeout")
            is_number = type(value) is int or (is_seconds and isinstance(value, float))
            if not is_number or not (value >= 0 if name in _MAY_BE_ZERO else value > 0):
                wanted = "a number of seconds" if is_seconds else "a whole number"
                bound = "0 or more" if name in _MAY_BE_ZERO else "above 0"
                raise ConfigurationError(f"Limits.{name} must be {wanted}, {bound}, not {value!r}.")
