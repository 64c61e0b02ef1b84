"""An agent step's model may pass an earlier result to a tool by writing its reference."""

from collections.abc import Mapping
from typing import Any

from plan_and_execute._core.arguments import accepts_text
from plan_and_execute._core.errors import PlanError
from plan_and_execute._core.references import Reference, references_in, split
from plan_and_execute._core.text import listed
from plan_and_execute._core.tool_spec import ToolSpec
from plan_and_execute._core.values import ReferenceResolver
from plan_and_execute._runtime.context import JobContext


def with_real_values(
    args: Mapping[str, Any], tool: ToolSpec, context: JobContext
) -> dict[str, Any]:
    """The arguments, with the real value for each whole reference where text would not do.

    Raises:
        PlanError: It is to a step that this one does not depend on, or its path leads nowhere.
    """
    sees, real = context.step_job.sees if context.step_job else (), dict(args)
    for name, given in args.items():
        pieces = split(given.strip()) if isinstance(given, str) else ()
        is_reference = len(pieces) == 1 and isinstance(pieces[0], Reference)
        if is_reference and not accepts_text(tool.parameters.get(name, {})):
            [found] = references_in(given)
            if found.root not in sees:
                raise PlanError(
                    f"{found.text} is not available. You can use steps: {listed(sees)}."
                )
            real[name] = ReferenceResolver(context.run.outputs, {}).lookup(found)
    return real
