"""What the command prints: the answer on standard output, and all else on standard error."""

import json
import shlex
import subprocess
import sys
from argparse import Namespace
from typing import Any

from plan_and_execute._cli.arguments import PROGRAM
from plan_and_execute._plan.drawing.pauses import pause_text
from plan_and_execute._plan.drawing.plain import inert, labelled, one_line, plan_lines
from plan_and_execute._plan.result import RunResult, view_of
from plan_and_execute._plan.result_parts import Pause
from plan_and_execute._plan.values.redaction import redact
from plan_and_execute._plan.values.text import visible
from plan_and_execute._progress.report import write_report
from plan_and_execute._progress.view import is_terminal

_FAILED, _PAUSED = 1, 3
_SHOWN_WHOLE = 900
_DECISIONS = {
    "plan": ("--yes", "--no, --plan FILE or --reply FEEDBACK"),
    "tool": ("--yes", "--no, --skip 1 or --args JSON"),
    "list": ("--all", "--skip NUMBERS for all but those, --yes for the first alone, or --no"),
    "question": ("--reply TEXT", "--no"),
    "unknown": ("--done VALUE", "--yes to run it again, or --no"),
}


def say(text: str) -> None:
    print(inert(text), file=sys.stderr)


def fail(message: str) -> int:
    say(f"error: {one_line(message, 2000)}")
    return _FAILED


def print_json(data: Any) -> None:
    """In UTF-8, as JSON is to be, whatever the system's own encoding."""
    text = json.dumps(data, ensure_ascii=False, indent=2)
    sys.stdout.buffer.write(f"{visible(text, json.dumps)}\n".encode())


def finish(result: RunResult, options: Namespace) -> int:
    """Print a run's ending, and return the exit code."""
    if options.json:
        print_json(result.to_dict())
    elif result.status == "completed":
        _print_answer(result)
    elif result.final_answer and not options.quiet:
        say("\n".join(labelled("Incomplete answer", result.final_answer)))
    if options.report:
        write_report(result, options.report)
    if result.pause is not None:
        show_pause(result.pause, options)
        say(_how_to_resume(result.pause, options))
        return _PAUSED
    if result.error is None:
        return 0
    if (options.store or options.temporal) and not options.quiet:
        say(f"To try again: {resume_command(result.run_id, options, 'retry')}")
    return fail(result.error)


def _print_answer(result: RunResult) -> None:
    """A pipe gets the text as it is."""
    if is_terminal(sys.stdout):
        from rich.console import Console

        from plan_and_execute._progress.terminal import formatted

        if (drawn := formatted(view_of(result))) is not None:
            Console().print(drawn)
            return
    print(inert(result.final_answer))


def show_pause(pause: Pause, options: Namespace) -> None:
    """Whoever decides must see all of it. Progress has shown it, unless quiet or cut short."""
    lines = [*(plan_lines(pause.plan) if pause.plan else ()), pause_text(pause)]
    if options.quiet or any(len(line) > _SHOWN_WHOLE for line in lines):
        say("\n".join(lines))


def resume_command(run_id: str, options: Namespace, command: str = "resume") -> str:
    words = [PROGRAM, command, run_id]
    for name in ("store", "temporal", "namespace", "task_queue", "model", "tools", "mcp"):
        given = getattr(options, name)
        for value in given if isinstance(given, list) else filter(None, [given]):
            words += [f"--{name.replace('_', '-')}", redact(value)]
    return _command_line(words)


def _command_line(words: list[str]) -> str:
    """Quoted for this system's shell. Windows' `cmd` takes a single quote for part of the word."""
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)


def _how_to_resume(pause: Pause, options: Namespace) -> str:
    usual, others = _DECISIONS["list" if len(pause.calls) > 1 else pause.kind]
    command = f"{resume_command(pause.run_id, options)} --pause-id {_command_line([pause.id])}"
    return f"The run is paused. To go on:\n  {command} {usual}\nor end that with {others}."
