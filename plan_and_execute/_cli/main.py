"""The entry point: parse, call the command, and turn any error into one line."""

import io
import os
import sys
from collections.abc import Sequence

from plan_and_execute._cli.arguments import parse

_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    options = parse(sys.argv[1:] if argv is None else argv)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        if options.command == "migrate":
            from plan_and_execute._cli.migrate.command import run_migrate

            return run_migrate(options.paths, write=options.write)
        from plan_and_execute._cli.commands import run_command

        return run_command(options)
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return _INTERRUPTED
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        from plan_and_execute._cli.output import fail
        from plan_and_execute._runtime.failures import to_failure

        return fail(to_failure(error).message)
