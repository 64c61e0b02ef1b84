"""The habits of two tools from LangChain 0.x, `SerpAPIWrapper` and `LLMMathChain`."""

import re
import sys
from contextlib import nullcontext, suppress
from typing import Any

from langchain_core.tools import BaseTool

from plan_and_execute._runtime.langchain_internals import function_of

_ABOUT_SUMS = re.compile(r"calc|math|arithmetic|\bsums?\b|计算|数学|算术", re.IGNORECASE)
_LABELLED = re.compile(r"Answer: *([-+($€£¥.]{0,3}\d.{0,200}?|True|False|-?inf|nan)\s*")


def protect_stdout() -> None:
    """Stop `SerpAPIWrapper` from swapping `sys.stdout` while it searches.

    That hides what other threads print, and two searches at once close the real stream. A lock
    would not do, since any function may have a wrapper inside it.
    """
    if module := sys.modules.get("langchain_community.utilities.serpapi"):
        vars(module)["HiddenPrints"] = nullcontext


def without_label(value: Any, tool: BaseTool, *, as_text: bool) -> Any:
    """A calculator's `Answer: 29` as the number 29. Any other value is given back itself."""
    if type(value) is dict and value.keys() == {"question", "answer"}:  # from a chain's `invoke`
        answer = without_label(value["answer"], tool, as_text=as_text)
        return value if answer is value["answer"] else {**value, "answer": answer}
    if type(value) is not str or not (found := _LABELLED.fullmatch(value)):
        return value
    if not _ABOUT_SUMS.search(f"{tool.name} {tool.description} {_owner(tool)}"):
        return value
    return found[1] if as_text else _number(found[1])


def _number(text: str) -> Any:
    """Without the noise of binary fractions, as in 31.900000000000002. Other text stays."""
    with suppress(ValueError):
        return text == "True" if text in ("True", "False") else int(text)
    with suppress(ValueError):
        rounded = float(f"{float(text):.15g}")
        return rounded if rounded == float(f"{rounded:.12g}") else float(text)
    return text


def is_calculator(tool: BaseTool) -> bool:
    """Whether it is `LLMMathChain.run`, and so gives a number."""
    return _owner(tool) == "LLMMathChain" and function_of(tool).__name__ == "run"


def is_search(tool: BaseTool) -> bool:
    """Whether it is `SerpAPIWrapper.run`, which promises text and also gives lists and dicts."""
    return _owner(tool) == "SerpAPIWrapper"


def _owner(tool: BaseTool) -> str:
    return type(getattr(function_of(tool), "__self__", None)).__name__
