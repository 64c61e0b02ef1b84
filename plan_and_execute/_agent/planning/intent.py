"""Taking a planner's plan as it was meant, where that is not in doubt. People's are not guessed."""

from collections.abc import Mapping
from typing import Any

from plan_and_execute._core.plan import Plan
from plan_and_execute._core.step import Step
from plan_and_execute._core.tool_spec import ToolSpec


def normalize_plan(plan: Plan, tools: Mapping[str, ToolSpec], has_model: bool) -> Plan:
    steps = [normalize_step(step, tools, has_model) for step in plan.steps]
    return plan.model_copy(update={"steps": steps})


def normalize_step(step: Step, tools: Mapping[str, ToolSpec], has_model: bool = True) -> Step:
    """`has_model` says whether the executor could carry out an agent step."""
    if step.tool is None:
        names = step.tools and [_tool_name(name, tools) for name in step.tools]
        return step if names == step.tools else step.model_copy(update={"tools": names})
    name = _tool_name(step.tool, tools)
    change: dict[str, Any] = {"tool": name, "tools": None, "returns": None}
    if (tool := tools.get(name)) is not None:
        if (
            (tool.parameters if has_model else tool.required)
            and not step.args
            and step.description.strip()
        ):
            # A sentence with a hint, not a call: a model has to find the arguments.
            change = {"tool": None}
        elif len(step.args) == 1 and len(tool.parameters) == 1 and not tool.single_input:
            change["args"] = dict(zip(tool.parameters, step.args.values(), strict=True))
        elif list(step.args) == ["input"] and len(tool.required) == 1:
            is_own_name = "input" in tool.parameters or tool.single_input
            change["args"] = step.args if is_own_name else {tool.required[0]: step.args["input"]}
    return step.model_copy(update=change)


def _tool_name(written: str, tools: Mapping[str, ToolSpec]) -> str:
    if written in tools:
        return written
    alike = [name for name in tools if _letters(name) == _letters(written)]
    return alike[0] if len(alike) == 1 else written


def _letters(name: str) -> str:
    return "".join(char for char in name.casefold() if char.isalnum())
