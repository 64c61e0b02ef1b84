"""The stock planner."""

import re
from typing import Any

from langchain_classic.chains.llm import LLMChain
from langchain_core.messages import SystemMessage
from langchain_core.prompts import ChatPromptTemplate

from plan_and_execute._plan.errors import PlanError
from plan_and_execute._plan.replies.json_values import ProseError
from plan_and_execute._plan.replies.reasoning import without_thinking
from plan_and_execute._plan.step import step_label
from plan_and_execute._planner.plan_reply import END_OF_PLAN, is_json_plan, read_reply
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

SYSTEM_PROMPT = (
    "You break a task into steps that someone else will carry out, one at a time. "
    "Write the line 'Plan:', then a numbered list with one step on each line. "
    "Use as few steps as will do, and do not carry them out yourself. "
    "The user sees only the result of the last step, so that step must give the whole answer. "
    f"After the list, write {END_OF_PLAN}"
)

# A reply with this heading is a plan that went wrong, and must not be shown as the answer.
_HEADING = re.compile(r"^\W{0,9}(?:plan|steps|计划)\W{0,9}?(?:[:：]|$)", re.I | re.M)
# Where `langchain_experimental` began a step, and a first step that it missed.
_NUMBER = re.compile(r"\n[^\S\n]*+\d++\. |\A(?:[^\n\d]{0,80}: )?1\. ")


class PlanningOutputParser(PlanOutputParser):
    """Reads a list in any usual style, or JSON. A reply without a plan gives no steps.

    As in `langchain_experimental`, each line that opens like `2. ` begins a step.
    """

    def parse(self, text: str) -> Plan:
        try:
            reply = without_thinking(text).partition(END_OF_PLAN)[0].rstrip()
        except PlanError:
            return Plan(steps=[])
        steps, answer = [], None
        try:
            plan = read_reply(text, asked_for_list=True)
            steps, answer = list(map(step_label, plan.steps)), plan.answer
        except ProseError:
            answer = None if _HEADING.search(reply) else reply
        except PlanError:
            pass
        if not is_json_plan(text):
            parts = [part for step in steps for part in _NUMBER.split(step) if part]
            steps = max(parts, _NUMBER.split(reply)[1:], key=len)
        if answer and not steps:
            return _DirectReply(steps=[], reply=answer)
        return Plan(steps=[Step(value=step.strip()) for step in steps if step.strip()])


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
        stop=[END_OF_PLAN],
    )
