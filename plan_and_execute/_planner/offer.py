"""The tools that come out of the middleware, which are the only ones that a run may call."""

from dataclasses import replace
from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import BaseTool

from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._gate.model_calls import ask_model, wrapping
from plan_and_execute._models.sending import history_of
from plan_and_execute._plan.plan import Plan, plan_json
from plan_and_execute._runtime.context import JobContext
from plan_and_execute._runtime.modes import Mode


def tools_to_offer(context: JobContext) -> list[BaseTool]:
    return [tool for tool in context.run.tools if not context.settings.hides(tool.name)]


def note_offer(context: JobContext, request: ModelRequest[Any]) -> None:
    """Note the tools of a request that has come out of the middleware."""
    came = {tool.name: tool for tool in request.tools if isinstance(tool, BaseTool)}
    hides_any = any(tool.name not in came for tool in tools_to_offer(context))
    context.offered, context.has_offer = tuple(came) if hides_any else None, True
    if any(isinstance(tool, dict) for tool in request.tools):  # a provider's own tool search
        context.held_back.update(
            n for n, t in came.items() if (t.extras or {}).get("defer_loading")
        )


def offered_settings(context: JobContext) -> RunSettings:
    """The run's settings, with only the tools that the planner may use."""
    settings = context.settings
    if context.offered is None or settings.tools is None:
        return settings
    names = set(context.offered)
    return replace(settings, tools=tuple(tool for tool in settings.tools if tool.name in names))


async def learn_offer(mode: Mode, context: JobContext, plan: Plan) -> None:
    """For a plan that no request of ours has led to: ask the middleware, with it as the reply."""

    async def send(mode: Mode, request: ModelRequest[Any]) -> AIMessage:
        note_offer(context, request)
        return AIMessage(plan_json(plan, ids=True))

    if wrapping(context) and (tools := tools_to_offer(context)):
        task = HumanMessage(context.safeguards.screen_input(context.settings.task))
        messages = [*history_of(context.settings), task]
        await ask_model(mode, context, context.planner_model, messages, send, tools)
