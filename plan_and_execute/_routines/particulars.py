"""Whether a function holds a value of the task that it was written for.

A false alarm only means that the next such task is planned afresh.
"""

import ast
import re
from collections.abc import Iterator
from datetime import date

from plan_and_execute._plan.python.routine import Routine
from plan_and_execute._plan.python.syntax import bindings, called_name, parse

_QUOTED = re.compile(r"""(?<!\w)(['"])(.+?)\1(?!\w)|[“‘「『《](.+?)[”’」』》]""")
_CODED = re.compile(r"(?a)[\w.+-]*[\d@](?:[\w.:@/+-]*\w)?")
_CAPITALISED = re.compile(r"(?<=[^.!?\s] )[A-ZÀ-Þ]\w+")
_NUMBER = re.compile(r"\d+(?:,\d{3})*(?:\.\d+)?")
_NUMBER_WORDS = "two three four five six seven eight nine ten eleven twelve"
_DATE_OR_ADDRESS = re.compile(r"(?<!\d)(?:19|20)\d\d[-/.年]\d|/(?:19|20)\d\d\b|\w@\w+\.\w")
_YEARS_AROUND = 10
_TABLE = 5


class Particulars:
    """The values of one task.

    Args:
        task: Its words.
        given: All else that the planner was shown for it alone, such as inputs.
        passed: The constants that its program passes to its functions.
        general: What holds for every task, such as the tools' descriptions.
    """

    def __init__(self, task: str, given: list[str], passed: list[object], general: str) -> None:
        self._task, self._general, self._passed = task, general, passed
        self._told = told = "\n".join([task, *given])
        quoted = [found[2] or found[3] for found in _QUOTED.finditer(told)]
        coded = [text for text in _CODED.findall(told) if text not in ("0", "1")]
        unquoted = _QUOTED.sub("…", told)
        self._wording = {text for text in quoted if " " in text and _has(unquoted, text)}
        """Quotations that are also among the words for the job itself."""
        self._named = {*quoted, *_CAPITALISED.findall(unquoted)} - self._wording
        self._marked = {*coded, *(text for text in self._named if not _has(general, text))}
        self._numbers = _numbers_in(told)
        self._numbers |= {n for n, word in enumerate(_NUMBER_WORDS.split(), 2) if _has(told, word)}
        self._passed_numbers = _numbers_in(" ".join(map(str, passed)))
        self._numbers |= {n / 100 for n in self._numbers if "%" in told}

    def held_by(self, routine: Routine) -> str | None:
        """The first that the routine holds, in its code, docstring, comments or names."""
        nodes = [*ast.walk(tree := parse(routine.source))]
        texts = [n.value for n in nodes if isinstance(n, ast.Constant) and type(n.value) is str]
        words = "\n".join([routine.name, *texts, *re.findall("#.*", routine.source)])
        names = " ".join(name for name, _ in bindings(tree))
        exempt = self._wording | self._in_tables(nodes)
        found = [
            *_DATE_OR_ADDRESS.findall(words),
            *(text for text in self._marked - exempt if _has(f"{words}\n{names}", text)),
            *(text for text in {*self._arguments(nodes, words)} - exempt if _has(words, text)),
            *map(str, {*self._constants(nodes)} - self._in_tables(nodes)),
            *[self._task] * _has(words, self._task.strip(" \n.!?。")),
        ]
        return next(iter(found), None)

    def _in_tables(self, nodes: list[ast.AST]) -> set[str]:
        """The texts in lists of which the task names only a few, such as the days of the week."""
        found: set[str] = set()
        for items in (node.elts for node in nodes if isinstance(node, ast.List | ast.Tuple)):
            texts = [str(item.value) for item in items if isinstance(item, ast.Constant)]
            if sum(not _has(self._told, text) for text in texts) >= _TABLE:
                found.update(texts, map(str.capitalize, texts))
        return found

    def _arguments(self, nodes: list[ast.AST], words: str) -> Iterator[str]:
        """Those that came from the task, less the choices that the function tells apart."""
        choices, plain = _choices(nodes), re.sub(r"""["'|/]|\bor\b""", " ", words)
        for text in self._passed:
            if isinstance(text, str) and len(text) > 1 and _has(self._told, text):
                pairs = (pair for each in choices for pair in (f"{text} {each}", f"{each} {text}"))
                is_choice = text in choices or any(_has(plain, pair) for pair in pairs)
                yield from [text] * (not is_choice and not self._is_general(text))

    def _constants(self, nodes: list[ast.AST]) -> Iterator[object]:
        """Those that stand where a parameter should."""
        wording = {
            part
            for node in nodes
            for part in ast.iter_child_nodes(node)
            if isinstance(node, ast.JoinedStr | ast.Return | ast.Expr | ast.Subscript)
            or (isinstance(node, ast.Dict) and part in node.keys)
        }
        defaults = {part for n in nodes if isinstance(n, ast.arguments) for part in ast.walk(n)}
        methods = (n for n in nodes if isinstance(n, ast.Call) and called_name(n) is None)
        wording |= {call.args[0] for call in methods if getattr(call.func, "attr", "") == "get"}
        choices, needed = _choices(nodes), _arguments_of_calls(nodes)
        for node in (node for node in nodes if isinstance(node, ast.Constant)):
            value = node.value
            if isinstance(value, str) and len(value.strip()) > 1 and node not in wording:
                is_choice = value in choices and node not in defaults
                if _has(self._told, value) and not is_choice and not self._is_general(value):
                    yield value
            elif isinstance(value, int | float) and not isinstance(value, bool):
                # A parameter carries a number that is passed, so the same one here is chance.
                is_chance = value in self._passed_numbers or (
                    value in (0, 1) and node not in needed
                )
                is_own = value in self._numbers and (node in defaults or not is_chance)
                yield from [value] * (is_own or abs(value - date.today().year) < _YEARS_AROUND)

    def _is_general(self, text: str) -> bool:
        """Whether it is a word of the tools' own, such as a field's name."""
        is_named = any(text.casefold() == each.casefold() for each in self._named)
        return _has(self._general, text) and not is_named


def _numbers_in(text: str) -> set[float]:
    return {float(number.replace(",", "")) for number in _NUMBER.findall(text)}


def _choices(nodes: list[ast.AST]) -> set[object]:
    """The constants that a parameter is compared with, or that it looks up."""
    parameters = {node.arg for node in nodes if isinstance(node, ast.arg)}
    parts: list[ast.AST | None] = []
    for node in nodes:
        match node:
            case ast.Compare(ast.Name(name), _, others) if name in parameters:
                parts += (part for other in others for part in ast.walk(other))
            case ast.Dict(keys):
                parts += keys
    return {part.value for part in parts if isinstance(part, ast.Constant) and part.value}


def _arguments_of_calls(nodes: list[ast.AST]) -> set[ast.expr]:
    calls = (node for node in nodes if isinstance(node, ast.Call) and called_name(node))
    return {part for call in calls for part in call.args[:1]}


def _has(text: str, part: str) -> bool:
    """Whether the part is in the text as whole words, whatever its case and spacing."""
    words = r"[\s_]+".join(map(re.escape, part.replace("_", " ").split()))
    return bool(words and re.search(rf"(?i)(?<![a-z\d]){words}(?![a-z\d])", text))
