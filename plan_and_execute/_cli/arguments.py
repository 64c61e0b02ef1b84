"""The command's arguments. Nothing heavy is imported here, so `--help` is instant."""

import argparse
from collections.abc import Callable, Sequence
from typing import NoReturn

PROGRAM = "plan-and-execute"
DEFAULT_STORE = "plan-and-execute.db"


class _Parser(argparse.ArgumentParser):
    """Reports a mistake in one line, with exit status 2."""

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"error: {message}. See: {self.prog} --help\n")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    """A first word that names no command is the task."""
    if argv and argv[0] in _COMMANDS:
        command, *argv = argv
        summary, add_arguments = _COMMANDS[command]
        parser = _Parser(f"{PROGRAM} {command}", description=summary, allow_abbrev=False)
    else:
        command, add_arguments = "task", _task
        listed = (f"  {name:9}{summary}" for name, (summary, _) in _COMMANDS.items())
        parser = _Parser(
            PROGRAM,
            description="Plan a task, carry it out, and print the answer.",
            epilog="\n".join(["other commands (each has --help):", *listed]),
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
    add_arguments(parser)
    parser.set_defaults(command=command)
    return parser.parse_args(argv)


def _task(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("task", nargs="?", help="what to do; without it, or as -, standard input is read")
    _agent(parser)
    add("--plan", metavar="FILE", help="run this plan: .json, .yaml, .md, .txt or .py")
    add("--input", metavar="NAME=VALUE", action="append", default=[], help="a plan's input")
    add("--plan-only", action="store_true", help="print the plan as JSON and run nothing")
    add("--approve", action="store_true", help="ask before running each plan")
    add("--confirm", metavar="TOOL", action="append", default=[], help="ask before each call")
    add("--confirm-all", action="store_true", help="ask before each call that has effects")
    add("--no-confirm", action="store_true", help="never ask, even with a small model")
    add("--run-id", metavar="NAME", help="name the run")
    _output(parser)
    add("--store", metavar="PATH_OR_URL", help="save the run in SQLite or PostgreSQL")
    _temporal(parser)


def _resume(parser: argparse.ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--yes", action="store_true", help="run the plan, make the call, or run the step again")
    add("--all", action="store_true", help="make all the listed calls")
    add("--skip", metavar="NUMBERS", help="make the listed calls but these, such as 2,5-7")
    add("--no", action="store_true", help="refuse the plan, or fail the step")
    add("--reply", metavar="TEXT", help="the answer to a question, or feedback on a plan")
    add("--args", metavar="JSON", help="make the call with these arguments")
    add("--plan", metavar="FILE", help="run this plan instead")
    add("--done", metavar="VALUE", help="the call that was cut off did happen, with this result")
    parser.add_argument("--reason", metavar="TEXT", help="with --skip: why")
    parser.add_argument("--pause-id", metavar="ID", help="refuse unless the run is at this pause")
    _retry(parser)


def _retry(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--input", metavar="NAME=VALUE", action="append", default=[], help="an injected one, again")
    _agent(parser)
    _show(parser)


def _runs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the list as JSON")
    _store(parser)


def _show(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run_id", metavar="RUN")
    _output(parser)
    _store(parser)
    _temporal(parser)


def _delete(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run_ids", metavar="RUN", nargs="+")
    _store(parser)


def _worker(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("agent", metavar="MODULE:AGENT", help="the agent to serve")
    parser.add_argument("--max-jobs", metavar="N", type=int, help="jobs to do at once")
    parser.add_argument("--plain-inputs", action="store_true", help="injected inputs are no secret")
    _temporal(parser)


def _migrate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", metavar="PATH", nargs="+", help="scripts, notebooks or folders")
    parser.add_argument("--write", action="store_true", help="change the files")


def _agent(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", help='such as "openai:MODEL" or "local"; by default, from the environment')
    add("--tools", metavar="FILE_OR_MODULE", action="append", default=[], help="your own tools")
    add("--mcp", metavar="FILE", action="append", default=[], help="an mcpServers JSON file")
    add("--routines", metavar="FOLDER", help="keep functions that worked here, and call them again")


def _output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the whole result as JSON")
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    parser.add_argument("--report", metavar="FILE", help="write .html, .md, .svg or .mmd")


def _store(parser: argparse.ArgumentParser) -> None:
    where = f"where the runs are saved (default: {DEFAULT_STORE})"
    parser.add_argument("--store", metavar="PATH_OR_URL", help=where)


def _temporal(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("Temporal").add_argument
    add("--temporal", metavar="HOST:PORT", help="the Temporal server")
    add("--namespace", metavar="NAME")
    add("--task-queue", metavar="NAME")


_COMMANDS: dict[str, tuple[str, Callable[[argparse.ArgumentParser], None]]] = {
    "runs": ("List saved runs.", _runs),
    "show": ("Show a saved run.", _show),
    "resume": ("Go on with a run that paused or was cut off.", _resume),
    "retry": ("Go on with a run that ended in an error.", _retry),
    "cancel": ("End a paused or running run for good.", _show),
    "delete": ("Delete saved runs.", _delete),
    "worker": ("Serve an agent to Temporal.", _worker),
    "migrate": ("Rewrite LangChain 0.x imports, and print the diff.", _migrate),
}
