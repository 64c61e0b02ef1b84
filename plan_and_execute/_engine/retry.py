"""Whether to try again, and when."""

import random

from plan_and_execute._engine.jobs import Failure

_FIRST_DELAY = 0.25
_MAX_BACKOFF = 30.0
_MAX_RETRY_AFTER = 120.0


def retry_delay(failure: Failure, tried: int, retries: int, seed: str) -> float | None:
    """Seconds to wait before another attempt, or `None` to give up.

    `tried` counts the requests so far, a client's own retries among them, so that the two
    kinds never multiply. The jitter comes from `seed`, so a replay decides the same.
    """
    if failure.kind != "transient" or tried + failure.tries > retries + 1:
        return None
    asked = failure.retry_after or 0
    if asked > _MAX_RETRY_AFTER:
        return None
    backoff = min(_FIRST_DELAY * 2.0 ** min(tried - 1, 16), _MAX_BACKOFF)
    jitter = random.Random(f"{seed}/{tried}").uniform(0.5, 1)
    return asked + backoff * jitter
