"""The stock planner."""

import re
from typing import Any

from langchain_classic.chains.llm import LLMChain
from langchain_core.messages import SystemMessage
from langchain_core.prompts import ChatPromptTemplate

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.replies.plan import CutOffError, parse_plan, without_thinking
from plan_and_execute._plan.replies.prose import SeveralPlansError
from plan_and_execute._plan.step import step_label
from plan_and_execute.compat._prompting import (
    Model,
    StockChain,
    current_run_info,
    render,
    sending,
    with_background,
)
from plan_and_execute.compat.planners.base import LLMPlanner
from plan_and_execute.compat.schema import Plan, PlanOutputParser, Step, _DirectReply

__all__ = [
    "SYSTEM_PROMPT",
    "LLMPlanner",
    "Plan",
    "PlanOutputParser",
    "PlanningOutputParser",
    "Step",
    "load_chat_planner",
]

_END = "<END_OF_PLAN>"

SYSTEM_PROMPT = (
    "You break a task into steps that someone else will carry out, one at a time. "
    "Write the line 'Plan:', then a numbered list with one step on each line. "
    "Use as few steps as will do, and do not carry them out yourself. "
    "The user sees only the result of the last step, so that step must give the whole answer. "
    f"After the list, write {_END}"
)

# A reply like this is a plan that went wrong, and must not be shown as the answer.
_ATTEMPTED_PLAN = re.compile(
    r"""^\W{0,9}(?:plan|steps|计划)\W{0,9}?(?:[:：]|$)|["']steps["']|\A(?:```\w*)?\s*[\[{]""",
    re.IGNORECASE | re.MULTILINE,
)


class PlanningOutputParser(PlanOutputParser):
    """Reads a list in any usual style, or JSON. A reply without a plan gives no steps."""

    def parse(self, text: str) -> Plan:
        try:
            plan = parse_plan(text)
        except (CutOffError, SeveralPlansError):
            return Plan(steps=[])
        except PlanError:
            reply = without_thinking(text).partition(_END)[0].strip()
            if not reply or _ATTEMPTED_PLAN.search(reply):
                return Plan(steps=[])
            return _DirectReply(steps=[], reply=reply)
        if plan.answer and not plan.steps:
            return _DirectReply(steps=[], reply=plan.answer)
        return Plan(steps=[Step(value=step_label(step)) for step in plan.steps])


class _BriefedPlanner(LLMPlanner):
    """Adds the run's tools and memory to whatever prompt its chain has."""

    def _chain_for(self, inputs: dict[str, Any]) -> LLMChain:
        run_info, chain = current_run_info(), self.llm_chain
        if run_info.task is None or chain.memory:
            return chain
        messages = render(chain, {"input": run_info.task, **inputs})
        notes = run_info.about_tools(), run_info.about_memory(chain.input_keys)
        return sending(chain, with_background(messages, *notes))


def load_chat_planner(llm: Model, system_prompt: str = SYSTEM_PROMPT) -> LLMPlanner:
    """A planner that asks `llm` for a numbered list.

    Args:
        llm: Any chat or completion model.
        system_prompt: Sent as written; braces in it are not variables.
    """
    prompt = ChatPromptTemplate([SystemMessage(system_prompt), ("human", "{input}")])
    return _BriefedPlanner(
        llm_chain=StockChain(llm=llm, prompt=prompt),
        output_parser=PlanningOutputParser(),
        stop=[_END],
    )
