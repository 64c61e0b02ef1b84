"""Telling when new work may have worked a finished effect out again, from data that has changed.

Code that adds 5 to a total asks for another write the second time, so no fingerprint finds it. So
does code that puts the time in an argument. This only decides whether a person is asked.
"""

import ast
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from plan_and_execute._engine.jobs import ToolResult
from plan_and_execute._engine.records import CallStarted
from plan_and_execute._engine.settings import Reading, RunSettings
from plan_and_execute._plan.python.scope import functions_of, outline
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.values.fingerprints import digest
from plan_and_execute._plan.values.text import to_text

_WORD = re.compile(r"[a-z\d]+|[^\W\da-z_]+")
_LOOPS = (ast.For, ast.While, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def name_of_read(call: CallStarted) -> str:
    return digest([call.tool, call.args])


def reading_of(call: CallStarted, result: ToolResult, number: int) -> Reading:
    entries = entries_of(result.value if result.missing is None else result.text)
    subjects = tuple(map(digest, call.args.values()))
    return Reading(name_of_read(call), subjects, tuple(map(digest, entries)), number)


def words_in(args: dict[str, Any]) -> set[str]:
    """The words and numbers in a call's values."""
    return {*_WORD.findall(" ".join(map(to_text, args.values())).casefold())}


def rows_in(data: Any) -> list[set[str]]:
    """The words of each record in a result, at any depth, less those that its siblings share."""
    if isinstance(data, dict):
        lists = [each for each in data.values() if isinstance(each, list | dict)]
        own = {name: each for name, each in data.items() if not isinstance(each, list | dict)}
        return [words_in(own), *(row for each in lists for row in rows_in(each))]
    rows = [row for each in data for row in rows_in(each)] if isinstance(data, list) else []
    times = Counter(word for row in rows for word in row)
    return [{word for word in row if times[word] == 1} for row in rows]


def with_their_rows(words: set[str], rows: Iterable[set[str]]) -> set[str]:
    """These words, and those of the records that hold the most of them."""
    rows = [row for row in rows if row & words]
    most = max((len(row & words) for row in rows), default=0)
    return words.union(*(row for row in rows if len(row & words) == most))


def entries_of(value: Any) -> Iterable[Any]:
    """The items, fields or lines of a result, or else the whole."""
    if isinstance(text := value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(text)
        value = value if isinstance(value, list | dict) else text.splitlines()
    return _entries(value)


def _entries(value: Any) -> Iterable[Any]:
    if isinstance(value, dict):
        return ([name, each] for name, field in value.items() for each in _entries(field))
    return value if isinstance(value, list | tuple) else [value]


def tools_left(unfinished: Iterable[Step], settings: RunSettings) -> Iterator[str]:
    """The tools that these steps may have had more calls of to make. In code, that takes a loop."""
    functions = functions_of(settings.tools or ())
    for step in unfinished:
        if step.code is None:
            yield from settings.usable_by(step)
            continue
        nodes = list(ast.walk(outline(step.code).tree))
        names = _names_in(node for node in nodes if isinstance(node, _LOOPS))
        names |= _names_in(n for n in nodes if isinstance(n, ast.FunctionDef) and n.name in names)
        yield from (functions[name].name for name in names & functions.keys())


def _names_in(nodes: Iterable[ast.AST]) -> set[str]:
    return {each.id for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name)}
