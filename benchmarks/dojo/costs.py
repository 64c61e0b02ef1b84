"""What a list of requests and replies would cost, by one rule for every agent."""

import json
from itertools import pairwise
from os.path import commonprefix
from typing import Any

CHARS_A_TOKEN = 4
SECONDS_A_CALL = 0.7
READ_A_SECOND, WRITTEN_A_SECOND = 10_000, 60
CACHED_A_SECOND, SHORTEST_CACHED = 100_000, 1024

COLUMNS = ["Model calls", "Tokens in", "Of those, cached", "Tokens out", "Seconds", "With a cache"]
RULE = f"""\
A token is {CHARS_A_TOKEN} characters. Times are estimates: {SECONDS_A_CALL} s a call, \
{READ_A_SECOND:,} tokens a second in and {WRITTEN_A_SECOND} out, with instant tools and no calls \
overlapping. With a cache, a prefix of {SHORTEST_CACHED:,} tokens or more that an earlier request \
of that agent had, in any task, is read at {CACHED_A_SECOND:,} a second."""


def costs(requests: list[dict[str, Any]], replies: list[dict[str, Any]]) -> list[str]:
    """Totals, as `COLUMNS` names them."""
    prompts = sorted(
        "".join([*map(_compact, each["tools"]), *map(_text, each["messages"])]) for each in requests
    )
    read = sum(map(len, prompts)) / CHARS_A_TOKEN
    written = sum(len(_text(reply)) for reply in replies) / CHARS_A_TOKEN
    # In whatever order they were sent, prompts repeat just what sorted neighbours share.
    shared = (len(commonprefix(pair)) / CHARS_A_TOKEN for pair in pairwise(prompts))  # noqa: RUF071
    cached = sum(tokens for tokens in shared if tokens >= SHORTEST_CACHED)
    seconds = len(requests) * SECONDS_A_CALL + read / READ_A_SECOND + written / WRITTEN_A_SECOND
    saved = cached / READ_A_SECOND - cached / CACHED_A_SECOND
    return [f"{n:,.0f}" for n in (len(requests), read, cached, written, seconds, seconds - saved)]


def _text(message: dict[str, Any]) -> str:
    return "".join([message["text"], *map(_compact, message.get("calls", []))])


def _compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
