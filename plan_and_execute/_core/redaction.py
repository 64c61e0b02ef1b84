"""Keeping keys out of error messages, and so out of logs, prompts and stored runs."""

import os
import re
from collections.abc import Iterable

_HIDDEN = "[hidden]"
_SECRET_VARIABLE = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
_SHORTEST_SECRET = 8
_SECRET_IN_TEXT = re.compile(
    r"""(?P<lead>(?:api[_-]?key|access[_-]?token|secret|password)["']?\s?[=:]\s?["']?
              | [?&](?:key|token)= | Bearer\s) [^\s&"',;)}]{4,}
      | (?P<user>://[^\s/:@]{0,100}:) [^\s/@]{1,200} (?=@)
      | \b(?:sk|tvly)-[\w*-]{8,}""",
    re.IGNORECASE | re.VERBOSE,
)


def redact(text: str, secrets: Iterable[str] = ()) -> str:
    """Hide `secrets`, the keys in the environment, and whatever is written like a key."""
    from_environment = (
        value
        for name, value in os.environ.items()
        if len(value) >= _SHORTEST_SECRET and _SECRET_VARIABLE.search(name)
    )
    for secret in sorted({*from_environment, *filter(None, secrets)}, key=len, reverse=True):
        text = text.replace(secret, _HIDDEN)
    return _SECRET_IN_TEXT.sub(lambda found: (found["lead"] or found["user"] or "") + _HIDDEN, text)
