"""Writing an import statement anew, in the layout and with the comments that it had."""

import ast
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass, field

_FROM_MODULE = re.compile(r"(from[\s\\]+)\w+(?:[\s\\]*\.[\s\\]*\w+)*")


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
