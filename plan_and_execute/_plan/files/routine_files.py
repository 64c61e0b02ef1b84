"""A routine's file as a plan."""

from pathlib import Path

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.files.text_files import read_text
from plan_and_execute._plan.python.library import ANSWER, INPUTS
from plan_and_execute._plan.python.linking import linked
from plan_and_execute._plan.python.routine import Routine, function_in
from plan_and_execute._plan.python.syntax import shared_tree


def as_program(source: str, folder: Path) -> tuple[str, dict[str, str]]:
    """A routine, after those that it calls from `folder`, and then its call with the inputs.

    The version of each routine comes with it. Any other source stays as it is.

    Raises:
        PlanError: One of those files cannot be used.
    """
    if function_in(shared_tree(source)) is None:
        return source, {}
    first = Routine.of(source)
    routines, beside = {first.name: first}, {path.stem: path for path in folder.glob("*.py")}
    for caller in (waiting := [first]):
        for name in sorted(caller.needs & beside.keys() - routines.keys()):
            try:
                function = function_in(shared_tree(text := read_text(beside[name])))
                if function is not None and function.name == name:
                    routines[name] = Routine.of(text)
                    waiting.append(routines[name])
            except PlanError as error:
                raise PlanError(f"It calls {beside[name].name}: {error}") from None
    return linked(f"{ANSWER}({first.name}(**{INPUTS}))", routines, (), ())
