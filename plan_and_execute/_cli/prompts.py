"""Deciding a pause at the terminal."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from plan_and_execute._cli.output import say
from plan_and_execute._core.errors import ConfigurationError, PlanAndExecuteError
from plan_and_execute._core.formats.files import read_text
from plan_and_execute._core.formats.json_text import read_jsonc, read_scalar
from plan_and_execute._core.formats.plan_files import read_plan_file
from plan_and_execute._core.plan import Plan
from plan_and_execute._core.records import Done, Pause
from plan_and_execute._core.text import to_json_data

_CHOICES = {
    "plan": "[y]es, [n]o, [e]dit, or [f]eedback",
    "tool": "[y]es, [n]o, or [e]dit the arguments",
    "unknown": "[y]es run it again, [n]o fail it, or [d]one: it did run",
}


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
                decision = self._ask_once(pause)
            except EOFError:
                return None
            except PlanAndExecuteError as error:
                say(str(error))
                continue
            if decision is not None:
                return decision

    def _ask_once(self, pause: Pause) -> Any:
        if pause.kind == "question":
            return _read("Your reply:") or None
        match _read(f"{_CHOICES[pause.kind]}?").lower(), pause.kind:
            case "y" | "yes", _:
                return True
            case "n" | "no", _:
                return False
            case "f" | "feedback", "plan":
                return _read("What should change?") or None
            case "d" | "done", "unknown":
                return Done(read_scalar(_read("Its result:")))
            case "e" | "edit", "plan" | "tool":
                return self._edit(pause)
        return None

    def _edit(self, pause: Pause) -> Any:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "plan.yaml" if pause.plan else "arguments.json")
            if pause.id in self._drafts:
                path.write_text(self._drafts[pause.id], encoding="utf-8")
            elif pause.plan is not None:
                pause.plan.save(path)
            else:
                text = json.dumps(to_json_data(pause.args), ensure_ascii=False, indent=2)
                path.write_text(text + "\n", encoding="utf-8")
            _open_editor(path)
            text = self._drafts[pause.id] = read_text(path)
            return read_edited_plan(path) if pause.plan else _with_real_values(text, pause)


def read_edited_plan(path: str | Path) -> Plan:
    """A replan may refer to steps that are not in its file, so the run checks its references."""
    return Plan(**read_plan_file(path, is_whole=False)._asdict())


def read_arguments(text: str) -> dict[str, Any]:
    arguments = read_jsonc(text)
    if not isinstance(arguments, dict):
        raise ConfigurationError('The arguments must be a JSON object, such as {"amount": 5}.')
    return arguments


def _with_real_values(text: str, pause: Pause) -> dict[str, Any]:
    """An argument that was left alone keeps its real value, which JSON may not hold."""
    real = pause.args or {}
    return {
        name: real[name] if name in real and value == to_json_data(real[name]) else value
        for name, value in read_arguments(text).items()
    }


def _open_editor(path: Path) -> None:
    editor = os.environ.get("EDITOR") or os.environ.get("VISUAL")
    editor = editor or ("notepad" if os.name == "nt" else "vi")
    try:
        # Standard output may be a pipe that is waiting for the answer.
        subprocess.run([*shlex.split(editor, posix=os.name != "nt"), path], stdout=2, check=True)
    except (OSError, ValueError, subprocess.CalledProcessError) as error:
        raise ConfigurationError(f"The editor failed ({error}). Check $EDITOR.") from None


def _read(prompt: str) -> str:
    print(prompt, end=" ", file=sys.stderr, flush=True)
    return input().strip()
