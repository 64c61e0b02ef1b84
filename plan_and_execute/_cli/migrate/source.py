"""Migrating Python source: its imports are rewritten, in the layout that they had, and no more."""

import ast
import io
import re
import warnings
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from plan_and_execute._cli.migrate import targets
from plan_and_execute._cli.migrate.leftovers import (
    Leftover,
    MigrationError,
    Rewrite,
    method_leftovers,
    models_in,
    pydantic_leftovers,
)

_FROM_MODULE = re.compile(r"(from[\s\\]+)\w+(?:[\s\\]*\.[\s\\]*\w+)*")
_MODULE_PATH = re.compile(r"langchain(?:_experimental)?(?:\.\w+)+")
_SETTINGS = ("debug", "verbose", "llm_cache")

Uses = Mapping[str, frozenset[str]]
"""For each dotted name in the code, the attributes that are read from it."""


def split_lines(text: str) -> list[str]:
    """Lines as Python counts them, with their ends. `str.splitlines` also splits at form feeds."""
    return io.StringIO(text, newline="").readlines()


@dataclass(frozen=True, slots=True)
class Import:
    """One imported name. With no `module`, it is a plain `import name`."""

    module: str | None
    name: str
    alias: str | None = None

    def __str__(self) -> str:
        return f"{self.name} as {self.alias}" if self.alias else self.name


@dataclass(slots=True)
class _Comments:
    above: list[str] = field(default_factory=list)
    beside: str = ""


class Statement:
    """An import statement, and its place among the lines of its file."""

    def __init__(self, node: ast.Import | ast.ImportFrom, lines: Sequence[str]) -> None:
        self._node = node
        self.rows = slice(node.lineno - 1, node.end_lineno)
        first, last = lines[self.rows][0], lines[self.rows][-1]
        # `ast` counts columns in UTF-8 bytes.
        self._lead = first.encode()[: node.col_offset].decode()
        self._tail = last.encode()[node.end_col_offset :].decode()
        whole = "".join(lines[self.rows])
        self._text = whole[len(self._lead) : len(whole) - len(self._tail)]
        ends = (re.search(r"\r\n?|\n", line) for line in (first, *lines[:1]))
        self._newline = next((end[0] for end in ends if end), "\n")

    def replaced_by(self, imports: Sequence[Import]) -> str:
        """The statement's lines, importing these instead: one for each name that it had."""
        groups: dict[str | None, list[int]] = {}
        for index, item in enumerate(imports):
            groups.setdefault(item.module, []).append(index)
        module = imports[0].module
        same_names = [item.name for item in imports] == [name.name for name in self._node.names]
        if module and len(groups) == 1 and same_names:
            text = _FROM_MODULE.sub(lambda found: found[1] + module, self._text, count=1)
        else:
            shares_line = self._lead.strip() or self._tail.lstrip().startswith(";")
            separator = "; " if shares_line else self._newline + self._lead
            text = separator.join(self._written(imports, group) for group in groups.values())
        return self._lead + text + self._tail

    def _written(self, imports: Sequence[Import], group: list[int]) -> str:
        module = imports[group[0]].module
        head = f"from {module} import" if module else "import"
        if self._node.lineno == self._node.end_lineno or not self._text.endswith(")"):
            return f"{head} {', '.join(str(imports[index]) for index in group)}"
        opening, comments, closing = self._comments()
        margin = re.split(r"\S", self._lead, maxsplit=1)[0]
        indent = margin + ("\t" if "\t" in margin else "    ")
        lines = [f"{head} ({opening if 0 in group else ''}"]
        for index in group:
            lines += [indent + comment for comment in comments[index].above]
            lines.append(f"{indent}{imports[index]},{comments[index].beside}")
        if len(imports) - 1 in group:
            lines += [indent + comment for comment in closing]
        return self._newline.join([*lines, f"{margin})"])

    def _comments(self) -> tuple[str, list[_Comments], list[str]]:
        """The comment after the `(`, each name's own comments, and those before the `)`."""
        names = self._node.names
        opening, own = "", [_Comments() for _ in names]
        waiting: list[str] = []
        for number, line in enumerate(split_lines(self._text), self._node.lineno):
            _, sign, words = line.rstrip("\r\n").partition("#")  # an import holds no strings
            here = [index for index, name in enumerate(names) if name.lineno == number]
            if here:
                own[here[0]].above, waiting = waiting, []
                own[here[-1]].beside = sign and f"  #{words}"
            elif sign and number == self._node.lineno:
                opening = f"  #{words}"
            elif sign:
                waiting.append(f"#{words}")
        return opening, own, waiting


def parse(code: str) -> ast.Module:
    """Raises `SyntaxError`, or `MigrationError` for what is not even text that Python takes."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about the user's invalid escapes
            return ast.parse(code)
    except (ValueError, RecursionError, MemoryError) as error:
        raise MigrationError(f"Python cannot parse it: {error}") from None


def uses_in(trees: Iterable[ast.Module]) -> Uses:
    uses: defaultdict[str, set[str]] = defaultdict(set)
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.Attribute) and (owner := _dotted(node.value)):
            uses[owner].add(node.attr)
    return {owner: frozenset(names) for owner, names in uses.items()}


def rewrite_script(code: str) -> Rewrite:
    """Raises `MigrationError` if the code is not valid Python."""
    try:
        tree = parse(code)
    except SyntaxError as error:
        where = f"line {error.lineno}" if error.lineno else "it"
        raise MigrationError(f"Python cannot parse {where}: {error.msg}") from None
    return rewrite(code, tree, uses_in([tree]), models_in([tree]))


def rewrite(code: str, tree: ast.Module, uses: Uses, models: Collection[str]) -> Rewrite:
    """`code` with today's imports. `tree` must have the same lines and columns."""
    result = Rewrite(code, code)
    finder = _Finder(uses, result)
    lines = split_lines(code)
    nodes = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    # From the end backwards, so that no edit moves a statement that is still to come.
    for node in sorted(nodes, key=lambda node: (node.lineno, node.col_offset), reverse=True):
        old = _imports_of(node)
        new = [finder.today(item, name.lineno) for item, name in zip(old, node.names, strict=True)]
        if new != old:
            statement = Statement(node, lines)
            lines[statement.rows] = split_lines(statement.replaced_by(new))
    result.after = "".join(lines)
    in_code = [*_beyond_imports(tree), *pydantic_leftovers(tree), *method_leftovers(tree, models)]
    result.leftovers = sorted({*result.leftovers, *in_code})
    return result


class _Finder:
    """Finds each import's replacement, and notes what it needs or why there is none."""

    def __init__(self, uses: Uses, result: Rewrite) -> None:
        self._uses = uses
        self._result = result

    def today(self, item: Import, line: int) -> Import:
        if not targets.may_have_moved(item.module or item.name):
            return item
        try:
            if item.module is None:
                return self._module(item)
            return self._star(item.module) if item.name == "*" else self._name(item.module, item)
        except _NoRewrite as reason:
            self._result.leftovers.append(Leftover(line, str(reason)))
            return item

    def _name(self, module: str, item: Import) -> Import:
        path = f"{module}.{item.name}"
        if targets.is_module(path):
            bound = item.alias or item.name
            parent, _, name = self._home_of_module(path, bound).rpartition(".")
            return Import(parent or None, name, item.alias or (None if name == bound else bound))
        home = targets.home_of(module, item.name)
        if home is None and item.name in targets.SUCCESSORS:
            package, name = targets.SUCCESSORS[item.name]
            raise _NoRewrite(
                f"{path} moved to its provider's own package. Install {package.replace('_', '-')} "
                f"and write `from {package} import {name}`. Its arguments may differ."
            )
        if home is None:
            raise _NoRewrite(
                f"{path} has no new home that is known. It was removed, or moved to a provider's "
                "own package: see the LangChain documentation for it."
            )
        self._needs(home, item.name)
        return Import(home, item.name, item.alias)

    def _module(self, item: Import) -> Import:
        if item.name == "langchain" and not item.alias:
            used = self._uses.get(item.name, frozenset()).difference(_SETTINGS)
            if gone := sorted(name for name in used if self._is_gone(name)):
                raise _NoRewrite(
                    f"langchain no longer has {', '.join(gone)}. "
                    "Write `from langchain import NAME` for each, and migrate again."
                )
            return item
        home = self._home_of_module(item.name, item.alias or item.name)
        if home != item.name and not item.alias:
            raise _NoRewrite(f"{item.name} is now {home}. Rename it here and wherever it is used.")
        return Import(None, home, item.alias)

    def _is_gone(self, name: str) -> bool:
        path = f"langchain.{name}"
        if targets.is_module(path):
            return targets.home_of_module(path, self._uses.get(path, frozenset())) != path
        return targets.home_of("langchain", name) != "langchain"

    def _star(self, module: str) -> Import:
        home = targets.home_of_star(module)
        if home is None:
            raise _NoRewrite(f"Replace the * from {module} with the names used, and migrate again.")
        self._needs(home)
        return Import(home, "*")

    def _home_of_module(self, module: str, bound: str) -> str:
        used = self._uses.get(bound, frozenset())
        home = targets.home_of_module(module, used)
        if home is None:
            raise _NoRewrite(
                f"No one module has all that is used from {module}. "
                f"Write `from {module} import NAME` for each name, and migrate again."
            )
        for name in used or [""]:
            self._needs(home, name)
        return home

    def _needs(self, module: str, name: str = "") -> None:
        self._result.packages |= targets.packages_for(module, name)
        if not targets.is_installed(module):
            self._result.unchecked |= targets.packages_for(module)


class _NoRewrite(Exception):
    """Says what the user has to do instead."""


def _imports_of(node: ast.Import | ast.ImportFrom) -> list[Import]:
    module = "." * node.level + (node.module or "") if isinstance(node, ast.ImportFrom) else None
    return [Import(module, name.name, name.asname) for name in node.names]


def _beyond_imports(tree: ast.Module) -> Iterator[Leftover]:
    """Old paths in strings (`mock.patch`, `import_module`), and settings that now do nothing."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=ast.Name(id="langchain"), attr=name) if name in _SETTINGS:
                yield Leftover(
                    node.lineno,
                    f"langchain.{name} is gone. Use set_{name}() from langchain_core.globals.",
                )
            case ast.Constant(value=str(path)) if _MODULE_PATH.fullmatch(path):
                module, _, name = path.rpartition(".")
                home = targets.home_of(module, name)
                if home != module and (home or targets.is_module(path)):
                    yield Leftover(node.lineno, f"The string {path!r} names something that moved.")


def _dotted(node: ast.expr) -> str | None:
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id, *reversed(parts)]) if isinstance(node, ast.Name) else None
