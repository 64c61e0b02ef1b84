"""Deciding a pause at the terminal."""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Set
from pathlib import Path
from typing import Any

from plan_and_execute._cli.output import say
from plan_and_execute._plan.errors import ConfigurationError, PlanAndExecuteError
from plan_and_execute._plan.files.json_yaml import read_jsonc, read_scalar
from plan_and_execute._plan.files.plan_files import read_plan_file, write_plan_file
from plan_and_execute._plan.files.text_files import read_text
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.result_parts import Done, Pause, Skip
from plan_and_execute._plan.values.text import to_json_data, visible, with_every_field

_CHOICES = {
    "plan": "[y]es, [n]o, [e]dit, or [f]eedback",
    "tool": "[y]es, [n]o, [s]kip it, or [e]dit the arguments",
    "unknown": "[y]es run it again, [n]o fail it, or [d]one: it did run",
}
_LIST_CHOICES = "[a]ll, [n]one, [c]hoose, or [y]es to the first alone"
_NUMBERS = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?")


def has_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()


def confirm(question: str) -> bool:
    try:
        return _read(f"{question} [y/N]").lower() in ("y", "yes")
    except EOFError:
        return False


class Prompter:
    """Asks about each pause. An edit that is refused is kept, to be edited again."""

    def __init__(self) -> None:
        self._drafts: dict[str, str] = {}

    def ask(self, pause: Pause) -> Any:
        """The decision, or `None` if the input ends."""
        while True:
            try:
                if (decision := self._ask_once(pause)) is not None:
                    return decision
            except EOFError:
                return None
            except PlanAndExecuteError as error:
                say(str(error))

    def _ask_once(self, pause: Pause) -> Any:
        if pause.kind == "question":
            return _read("Your reply:") or None
        choices = _LIST_CHOICES if len(pause.calls) > 1 else _CHOICES[pause.kind]
        match _read(f"{choices}?").lower(), pause.kind:
            case "y" | "yes", _:
                return True
            case "n" | "no" | "none", _:
                return False
            case "a" | "all", "tool":
                return [True] * len(pause.calls)
            case "s" | "skip", "tool":
                return Skip(_read("Why? (You can leave this empty.)"))
            case "c" | "choose", "tool":
                return self._choose(pause)
            case "f" | "feedback", "plan":
                return _read("What should change?") or None
            case "d" | "done", "unknown":
                return Done(read_scalar(_read("Its result:")))
            case "e" | "edit", "plan" | "tool":
                return self._edit(pause)
        return None

    def _choose(self, pause: Pause) -> list[Any] | None:
        size = len(pause.calls)
        skipped = _ask_for_numbers("Skip which? (Such as 2,5-7, or nothing.)", size)
        reason = _read("Why? (You can leave this empty.)") if skipped else ""
        decisions = all_but(skipped, reason, size)
        for number in sorted(_ask_for_numbers("Edit which?", size, skipped)):
            call = {"id": f"{pause.id} {number}", "args": pause.calls[number - 1].args}
            decisions[number - 1] = self._edit(pause.model_copy(update=call))
        made = sum(not isinstance(decision, Skip) for decision in decisions)
        return decisions if confirm(f"Make {made:,} of the {size:,} calls?") else None

    def _edit(self, pause: Pause) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "plan.yaml" if pause.plan else "arguments.json")
            if pause.id in self._drafts:
                path.write_text(self._drafts[pause.id], encoding="utf-8")
            elif pause.plan is not None:
                write_plan_file(pause.plan, path, is_whole=False)
            else:
                text = json.dumps(_editable(pause.args), ensure_ascii=False, indent=2)
                path.write_text(visible(text, json.dumps) + "\n", encoding="utf-8")
            _open_editor(path)
            text = self._drafts[pause.id] = read_text(path)
            return read_edited_plan(path) if pause.plan else _with_real_values(text, pause)


def all_but(skipped: Set[int], reason: str, size: int) -> list[Any]:
    """The decisions that approve each call of a list, but those with these numbers."""
    return [Skip(reason) if number in skipped else True for number in range(1, size + 1)]


def _ask_for_numbers(question: str, most: int, skipped: Set[int] = frozenset()) -> set[int]:
    """After a slip it asks the same again, so that the next reply is not taken for a decision."""
    while True:
        try:
            numbers = read_numbers(_read(question) or None, most)
        except ConfigurationError as error:
            say(str(error))
            continue
        if numbers.isdisjoint(skipped):
            return numbers
        say(f"Call {min(numbers & skipped)} cannot be both skipped and edited.")


def read_numbers(text: str | None, most: int) -> set[int]:
    """Such as `2, 5-7`."""
    numbers: set[int] = set()
    for part in [] if text is None else text.replace(",", " ").split() or [text]:
        found = _NUMBERS.fullmatch(part)
        first, last = (int(found[1]), int(found[2] or found[1])) if found else (0, 0)
        if not 1 <= first <= last <= most:
            raise ConfigurationError(
                f"{part!r} names no calls. Give numbers from 1 to {most}, such as 2 or 2,5-7."
            )
        numbers.update(range(first, last + 1))
    return numbers


def read_edited_plan(path: str | Path) -> Plan:
    """A replan may refer to steps that are not in its file, so the run checks its references."""
    return Plan(**read_plan_file(path, is_whole=False)[0]._asdict())


def read_arguments(text: str) -> dict[str, Any]:
    arguments = read_jsonc(text)
    if not isinstance(arguments, dict):
        raise ConfigurationError('The arguments must be a JSON object, such as {"amount": 5}.')
    return arguments


def _editable(value: Any) -> Any:
    return to_json_data(with_every_field(value))


def _with_real_values(text: str, pause: Pause) -> dict[str, Any]:
    """An argument that was left alone keeps its real value, which JSON may not hold."""
    real = pause.args or {}
    return {
        name: real[name] if name in real and value == _editable(real[name]) else value
        for name, value in read_arguments(text).items()
    }


def _open_editor(path: Path) -> None:
    editor = os.environ.get("EDITOR") or os.environ.get("VISUAL")
    editor = editor or ("notepad" if os.name == "nt" else "vi")
    try:
        words = shlex.split(editor.replace("\\", "\\\\") if os.name == "nt" else editor)
        # Standard output may be a pipe that is waiting for the answer.
        subprocess.run([*words, path], stdout=2, check=True)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        raise ConfigurationError(f"The editor failed ({error}). Check $EDITOR.") from None


def _read(prompt: str) -> str:
    print(prompt, end=" ", file=sys.stderr, flush=True)
    return input().strip()
