"""The stock executor."""

from collections.abc import Sequence
from typing import Any, Literal

from langchain_core.prompts import ChatPromptTemplate
from langchain_core.tools import BaseTool

from plan_and_execute.compat._prompting import Model, StockChain
from plan_and_execute.compat.executors._step_agent import StepAgent
from plan_and_execute.compat.executors._tool_loop import ToolLoop
from plan_and_execute.compat.executors.base import ChainExecutor

__all__ = ["HUMAN_MESSAGE_TEMPLATE", "TASK_PREFIX", "ChainExecutor", "load_agent_executor"]

_SYSTEM_PROMPT = (
    "You carry out one step of a plan. Do only that step, with a tool if it needs one. "
    "Then give its result in full: later steps and the user see nothing else of your work."
)

# Both are read each time an executor is made, because people assign to them.
HUMAN_MESSAGE_TEMPLATE = (
    "Finished so far:\n{previous_steps}\n\nYour step: {current_step}\n\n{agent_scratchpad}"
)
TASK_PREFIX = "The whole task: {objective}\n\n"


def load_agent_executor(
    llm: Model,
    tools: Sequence[BaseTool],
    verbose: bool = False,
    include_task_in_prompt: bool | None = None,
    *,
    system_prompt: str = _SYSTEM_PROMPT,
    tool_calling: Literal["auto", "native", "text"] = "auto",
    **options: Any,
) -> ChainExecutor:
    """An executor that works on each step with `llm` and `tools`.

    Args:
        llm: Any chat or completion model.
        tools: They are neither changed nor renamed.
        verbose: Print each action and its result.
        include_task_in_prompt: By default a step is shown the `objective` if there is one.
            `True` requires one, and `False` hides it.
        system_prompt: Sent as written; braces in it are not variables.
        tool_calling: `"auto"` changes to `"text"` if the model or its server refuses tools.
            Choose `"text"` for a server that drops them silently.
        **options: Those of `AgentExecutor`, such as `max_iterations`, `max_execution_time`,
            `handle_parsing_errors` and `callbacks`.

    Raises:
        TypeError: An option is unknown.
    """
    known = ToolLoop.model_fields.keys() - {"agent", "tools"}
    if unknown := options.keys() - known:
        raise TypeError(
            f"load_agent_executor() has no option {', '.join(sorted(unknown))}. "
            f"It has: {', '.join(sorted({*known, 'system_prompt', 'tool_calling'}))}."
        )
    system = system_prompt.replace("{", "{{").replace("}", "}}")
    human = (TASK_PREFIX if include_task_in_prompt else "") + HUMAN_MESSAGE_TEMPLATE
    prompt = ChatPromptTemplate([("system", system), ("human", human)])
    agent = StepAgent(
        llm_chain=StockChain(llm=llm, prompt=prompt),
        tools=list(tools),
        tool_calling=tool_calling,
        task_prefix=TASK_PREFIX if include_task_in_prompt is None else "",
    )
    return ChainExecutor(chain=ToolLoop(agent=agent, tools=tools, verbose=verbose, **options))
