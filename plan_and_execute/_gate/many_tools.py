"""What a step's model is offered when its tools are too many: the best matches, and a loader."""

from collections.abc import Awaitable, Callable
from typing import Any

from langchain.agents.middleware import ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, SystemMessage
from langchain_core.tools import BaseTool, StructuredTool

from plan_and_execute._models.sending import sendable
from plan_and_execute._plan.tools import ToolSpec
from plan_and_execute._runtime.callbacks import out_of_calls
from plan_and_execute._runtime.context import JobContext
from plan_and_execute._toolbox.shortlist import are_too_many, looked_up, matching
from plan_and_execute._toolbox.toolbox import Toolbox

_LOADER = StructuredTool(
    name="load_more_tools",
    description="Load tools that you cannot call yet. Give their names, or words to search for.",
    args_schema={
        "type": "object",
        "properties": {"names": {"type": "array", "items": {"type": "string"}}},
        "required": ["names"],
    },
)
_MOST_TOOLS = 128
"""OpenAI refuses a request with more."""
_NAMES = f"These are all the tools. Load those that you lack with {_LOADER.name}.\n"


def _are_too_many(specs: list[ToolSpec]) -> bool:
    return len(specs) > _MOST_TOOLS or are_too_many(specs)


async def with_shortlist(
    context: JobContext,
    toolbox: Toolbox,
    request: ModelRequest[Any],
    turn: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]],
) -> ModelResponse[Any]:
    """One turn of the model. A reply that wants a tool which it has not seen is asked for again."""
    job, given = context.step_job, {t.name: t for t in request.tools if isinstance(t, BaseTool)}
    specs = [entry.spec for name in given if (entry := toolbox.entries.get(name))]
    if job is None or job.step.tools is not None or not _are_too_many(specs):
        return await turn(request)
    listed, loaded = dict.fromkeys(spec.name for spec in specs), context.exchange.loaded
    others = [tool for tool in request.tools if getattr(tool, "name", None) not in listed]
    made = (c["name"] for m in request.messages if isinstance(m, AIMessage) for c in m.tool_calls)
    best = matching(f"{job.step.description} {context.settings.task}", specs)
    loaded |= dict.fromkeys([*best, *made])
    names = SystemMessage(_NAMES + ", ".join(listed))
    [system] = sendable([*filter(None, [request.system_message]), names])
    loader = [_LOADER]
    for _ in range(context.limits.max_step_calls):
        tools = [*loader, *others, *(given[name] for name in loaded if name in listed)]
        response = await turn(request.override(system_message=system, tools=tools))
        calls = getattr(response.result[0], "tool_calls", ())
        loads = [call["args"].get("names") for call in calls if call["name"] == _LOADER.name]
        asked = [str(n) for load in loads for n in (load if isinstance(load, list) else [load])]
        asked += [call["name"] for call in calls if call["name"] in listed]
        new = [name for name in looked_up(asked, specs) if name not in loaded]
        if not new and not loads:
            return response
        loaded |= dict.fromkeys(new)
        loader = [_LOADER] if new else []  # the same request would only get the same reply
    raise context.fail_at_limit(out_of_calls(context))
