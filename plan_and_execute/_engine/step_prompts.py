"""What a step is shown of the run so far."""

from collections.abc import Mapping
from typing import Any

from plan_and_execute._core.arguments import accepts_text, json_types
from plan_and_execute._core.blocks import media_in, readable
from plan_and_execute._core.figures import is_figure
from plan_and_execute._core.references import needs, references_in, steps_referred_to
from plan_and_execute._core.replies.returns import request
from plan_and_execute._core.shortening import Shortener
from plan_and_execute._core.step import Step
from plan_and_execute._core.values import fields_of, from_json_text, is_large, is_record
from plan_and_execute._engine.earlier import earlier_results
from plan_and_execute._engine.prompt_text import heading, within
from plan_and_execute._engine.state import RunState
from plan_and_execute._engine.work import WorkItem


def step_prompt(work: WorkItem, run: RunState) -> dict[str, Any]:
    """The fields of a `StepJob` that say what it is shown."""
    step, values, settings = work.state.step, run.resolver_for(work), run.settings
    shortener, budget = Shortener(), settings.limits.max_context_chars
    if settings.usable_by(step):
        budget = room_for_turn(budget, 0)
    if step.code is not None:
        said = values.text(step.description, lambda texts: shortener.shared(texts, budget))
        description = f"{said}\nRun this code:\n{step.code.strip()}".lstrip()
        return {"description": description, "context": task_line(settings.task)}
    seen = _seen_by(step, run)
    mentions_item = any(found.root == "item" for found in references_in(step.description))
    if step.for_each is not None and step.tool is None and not mentions_item:
        seen.append(("The item to work on", readable(values.item), values.item))
    share = budget // 2 if seen else budget
    description = values.text(step.description, lambda texts: shortener.shared(texts, share))
    budget -= max(len(description) - len(step.description), 0)
    parts = [task_line(settings.task), earlier_results(settings) * (step.depends_on is None)]
    if seen:
        entries = [(title, text) for title, text, _ in seen]
        parts.append("Results so far:\n" + within(entries, budget - len(parts[1]), shortener))
    sees = () if step.tool is not None else _depended_on(step, run)
    parts += [_how_to_pass(step, sees, run), request(step.returns) if step.returns else ""]
    shown = [*map(values.lookup, references_in(step.description)), *(each[2] for each in seen)]
    return {
        "description": description,
        "context": "\n\n".join(filter(None, parts)),
        "sees": sees,
        "media": () if step.tool is not None else media_in(shown),
        "is_cut": shortener.has_cut and step.tool is None,
    }


def room_for_turn(budget: int, used: int) -> int:
    """How many characters of results one turn of a step with tools may add to its prompts.

    What was sent cannot be cut later, so each turn leaves some room, and each gets at least that.
    """
    least = budget // 6
    return max(budget - used - least, least)


def task_line(task: str) -> str:
    return f"Overall task: {task}"


def _waited_for(step: Step, run: RunState) -> list[int]:
    if step.depends_on is not None:
        return [step_id for step_id in dict.fromkeys(step.depends_on) if step_id in run.outputs]
    position = run.steps[step.id].position
    return [s.step.id for s in run if s.position < position and s.step.id in run.outputs]


def _depended_on(step: Step, run: RunState) -> tuple[int, ...]:
    earlier = [n for n in run.settings.earlier if step.depends_on is None and n in run.outputs]
    return tuple(dict.fromkeys([*earlier, *_waited_for(step, run), *needs(step)]))


def _seen_by(step: Step, run: RunState) -> list[tuple[str, str, Any]]:
    """The results that a step is shown, less what its description or its item already holds."""
    held = references_in([step.description, step.for_each])
    whole = {found.root for found in held if not found.path}
    lists = references_in(step.for_each) if isinstance(step.for_each, str) else []
    seen = []
    for step_id in (n for n in _waited_for(step, run) if n not in whole):
        value = run.outputs[step_id]
        if (state := run.steps.get(step_id)) is not None:
            source, text = state.step, state.text or ""
        else:
            source, text = run.settings.earlier[step_id].step, run.settings.earlier[step_id].shown
        if step_id in steps_referred_to(step.for_each) and lists:
            if not (value := _without(value, lists[0].path)):
                continue
            text = readable(value)
        seen.append((heading(source), text, value))
    return seen


def _without(value: Any, path: tuple[str | int, ...]) -> dict[Any, Any]:
    """What a result holds beside the list at a path."""
    value = from_json_text(value)
    fields = fields_of(value) if is_record(value) else value
    if not isinstance(fields, Mapping) or not path:
        return {}
    key = str(path[0])
    rest = {k: _without(v, path[1:]) if str(k) == key else v for k, v in fields.items()}
    return {k: v for k, v in rest.items() if str(k) != key or v}


def _how_to_pass(step: Step, sees: tuple[int, ...], run: RunState) -> str:
    """Said only where the model would otherwise have to retype a result, or could not."""
    tools = (run.settings.spec_of(name) for name in run.settings.usable_by(step))
    takes_data = any(
        not accepts_text(schema) and not json_types(schema) & {"number", "integer", "boolean"}
        for tool in tools
        for schema in tool.parameters.values()
    )
    results = ((n, run.outputs[n]) for n in sees if takes_data and n in run.outputs)
    ids = [n for n, v in results if is_figure(v) or (is_large(v) and not isinstance(v, str))]
    if not ids:
        return ""
    return f'To pass a whole result to a tool, write its step as the argument: "${{{ids[-1]}}}".'
