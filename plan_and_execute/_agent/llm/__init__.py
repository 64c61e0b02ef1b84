"""Choosing and building models. Private."""

from typing import Any, TypeAlias

from langchain_core.runnables import Runnable

Model: TypeAlias = Runnable[Any, Any] | str
"""A chat or completion model, perhaps bound or with fallbacks, or the name of one."""
