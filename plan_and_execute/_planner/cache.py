"""Plans that are reused. A cache that fails costs a model call, never the run."""

import hashlib
import json
import logging
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.stores import BaseStore

from plan_and_execute._plan.plan import Plan
from plan_and_execute._runtime.client_errors import unwrapped
from plan_and_execute._runtime.failures import to_failure
from plan_and_execute._runtime.langchain_internals import identifying_params
from plan_and_execute._runtime.modes import Mode

logger = logging.getLogger("plan_and_execute")

Entry = tuple[str, str]
"""A key, and a plan's JSON."""


def cache_key(model: Any, asked: Sequence[Any]) -> str:
    """Covers the model and its settings, and all that it is asked."""
    inner = unwrapped(model)
    identity = [
        type(inner).__qualname__,
        identifying_params(inner),
        [getattr(inner, name, None) for name in ("model_name", "model", "openai_api_base")],
        getattr(model, "kwargs", None),
    ]
    text = json.dumps([identity, asked], sort_keys=True, default=repr)
    return "plan-" + hashlib.sha256(text.encode()).hexdigest()


def as_data(given: Any) -> Any:
    """A prompt in any of its forms, for the cache's key."""
    if isinstance(given, BaseMessage):
        return [given.type, given.content, getattr(given, "tool_calls", ())]
    if isinstance(given, dict):
        return {name: as_data(value) for name, value in given.items()}
    return [*map(as_data, given)] if isinstance(given, list) else str(given)


def entry_for(chosen: Plan, written: Sequence[tuple[Plan, Entry]]) -> Entry | None:
    """What to keep of the plans that an override had written, given the one that it returned.

    It is kept as it was written, since the override will make its own changes again.
    """
    if len({entry for _, entry in written}) == 1:
        return written[0][1]
    return next((entry for plan, entry in written if plan == chosen), None)


async def recall(mode: Mode, store: BaseStore[str, Any], key: str) -> Plan | None:
    try:
        [kept] = await mode.method(store, "mget", [key])
        return None if kept is None else Plan.model_validate_json(kept)
    except Exception as error:
        logger.warning("The plan cache could not be read: %s", to_failure(error).message)
        return None


async def keep(mode: Mode, store: BaseStore[str, Any], key: str, text: str | None) -> None:
    """Store a plan's JSON, or with `None` forget it."""
    try:
        if text is None:
            await mode.method(store, "mdelete", [key])
        else:
            await mode.method(store, "mset", [(key, text.encode())])
    except Exception as error:
        logger.warning("The plan cache could not be written: %s", to_failure(error).message)
