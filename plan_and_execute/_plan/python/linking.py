"""Putting the routines that a program calls at its top, so that the plan holds all that it runs."""

import ast
from collections.abc import Collection, Sequence
from itertools import count

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.python.library import BUILTINS
from plan_and_execute._plan.python.routine import Routine, gist, top_level, with_callees
from plan_and_execute._plan.python.scope import outline
from plan_and_execute._plan.step import Step


def linked(
    program: str, shown: dict[str, Routine], ran: Sequence[Step], earlier_turns: Collection[int]
) -> tuple[str, dict[str, str]]:
    """The whole program, and the version of each routine in it.

    A function that an earlier plan of this run defined stays as it is. Raises `PlanError` if one
    of the program's names would change what a routine means.
    """
    own = outline(program)
    variables, defined = {name for name, _ in top_level(own.tree)}, set[str]()
    for step in ran:
        variables.update(step.args if step.code else (), filter(None, [step.variable]))
        for name, node in top_level(outline(step.code or "").tree):
            if not isinstance(node, ast.FunctionDef):
                variables.add(name)
            elif step.id not in earlier_turns:
                there = outline(shown[name].source).tree.body if name in shown else []
                (defined if gist(node) in map(gist, there) else variables).add(name)
    routines = with_callees(sorted(own.read - variables), shown)
    for routine in routines.values():
        if hidden := sorted(routine.needs & variables):
            raise PlanError(
                f"{routine.name} uses the name {hidden[0]}. Give yours another name or, if it has "
                f"already run, do without {routine.name}."
            )
    routines = {name: routine for name, routine in routines.items() if name not in defined}
    others = [program, *(step.code or "" for step in ran)]
    sources = {name: routine.source for name, routine in routines.items()}
    for name, routine in routines.items():
        codes = [*others, *(source for other, source in sources.items() if other != name)]
        sources[name] = _apart_from(codes, variables, routine).source
    versions = {name: routine.version for name, routine in routines.items()}
    return "\n".join([*reversed(sources.values()), program]), versions


def _apart_from(codes: list[str], variables: set[str], routine: Routine) -> Routine:
    """The routine, with a new name for each import that means something else in those codes."""
    outlines, names = [*map(outline, codes)], {}
    taken = variables.union(outline(routine.source).names, *(each.names for each in outlines))
    for name, meaning in routine.imports.items():
        meanings = {o.imports.get(node) for o in outlines for n, node in o.bindings if n == name}
        is_builtin = name in BUILTINS and any(name in each.read for each in outlines)
        if meanings - {meaning} or (not meanings and (is_builtin or name in variables)):
            names[name] = next(new for n in count(2) if (new := f"{name}_{n}") not in taken)
    return routine.renamed(names)
