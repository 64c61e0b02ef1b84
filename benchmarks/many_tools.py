"""What 1,000 tools cost the planner: the size of its prompt, and the time to build that.

    python -m benchmarks.many_tools

The tools are generated, with the lengths of real ones. The model is scripted.
"""

import time
from collections.abc import Callable, Iterator
from itertools import product

from langchain_core.tools import BaseTool, StructuredTool

from benchmarks.overhead import Figure, print_figures
from plan_and_execute import create_plan_and_execute_agent
from plan_and_execute.testing import ScriptedCall, ScriptedModel

SERVICES = "github gitlab jira slack notion salesforce hubspot zendesk stripe google_drive"
THINGS = "issue comment project user_group invoice attachment webhook pull_request contact label"
ACTIONS = "list get create update delete search archive export restore subscribe_to"
_ABOUT = (
    "{action} {thing} records in the connected {service} workspace. The caller must have access to "
    "the workspace, and the request counts against its rate limit. Returns the record as JSON, "
    "with its identifier, its owner and the time of its last change. Large results are paged, and "
    "the reply then has a cursor for the next page. Fails if the record is locked by another user."
)
_PARAMETERS = {
    "id": {"type": "string", "description": "The unique identifier of the record, as in its URL."},
    "workspace": {"type": "string", "description": "The workspace's slug. By default, the user's."},
    "fields": {"type": "array", "description": "The names of the fields to include in the reply."},
    "cursor": {"type": "string", "description": "From the previous reply, to get the next page."},
    "per_page": {"type": "integer", "description": "How many results a page has, at most 100."},
}
_CHARS_A_TOKEN = 3
"""Fewer than prose has, since names split into short tokens."""


def thousand_tools(on_call: Callable[[str], object] = str) -> list[BaseTool]:
    def tool(service: str, action: str, thing: str) -> BaseTool:
        name = f"{service}_{action}_{thing}"
        about = _ABOUT.format(service=service, action=action.capitalize(), thing=thing)
        return StructuredTool(
            name=name,
            description=about.replace("_", " "),
            args_schema={"type": "object", "properties": _PARAMETERS, "required": ["id"]},
            func=lambda **args: on_call(name) or name,
        )

    return [tool(*words) for words in product(SERVICES.split(), ACTIONS.split(), THINGS.split())]


def prompt_cost() -> Iterator[Figure]:
    asked_at: list[float] = []

    def reply(call: ScriptedCall) -> str:
        asked_at.append(time.process_time())
        return '{"answer": "Done."}'

    tools = thousand_tools()
    for plan_format in ("json", "python"):
        model, times = ScriptedModel(reply), []
        agent = create_plan_and_execute_agent(tools, llm=model, plan_format=plan_format)
        for number in range(10):
            began = time.process_time()
            agent.run(f"Archive Jira issue {number}, and create a comment about it in Slack.")
            times.append(1000 * (asked_at[-1] - began))
        chars = len(model.calls[-1].text)
        detail = f"{chars:,} characters, at {_CHARS_A_TOKEN} a token"
        yield Figure(f"Prompt, {plan_format} (tokens)", detail, chars / _CHARS_A_TOKEN, 20_000)
        detail = f"CPU time from `run` to the model; {times[0]:.0f} ms the first time"
        yield Figure(f"Building it, {plan_format} (ms)", detail, min(times[1:]), 50)


if __name__ == "__main__":
    print_figures([prompt_cost])
