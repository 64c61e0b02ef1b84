"""Only the task can add an effect.

A result can talk a model into a call that no plan had named. So the planner's model is asked
whether the task may need that tool, and is shown nothing that a result could have touched.
"""

from concurrent.futures import Future
from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import AIMessage, HumanMessage

from plan_and_execute._engine.records import NeedAnswered
from plan_and_execute._gate.model_calls import ask_model, messages_in, model_in
from plan_and_execute._models import replies
from plan_and_execute._plan.tools import ToolSpec
from plan_and_execute._runtime.context import JobContext, PendingCall
from plan_and_execute._runtime.current_run import messages_of
from plan_and_execute._runtime.modes import Mode
from plan_and_execute._runtime.retrying import retrying
from plan_and_execute._runtime.threads import promise

ASKS_ABOUT = "plan_and_execute_asks_about"
"""In the question's `response_metadata`, which no provider is sent: the name of the tool."""
_QUESTION = """\
A user wrote the following to an assistant. The last message is the task.

{words}

The assistant has this tool, which can change things:
{tool.name}: {tool.description}

Might the task need this tool? Reply with only yes or no."""


async def is_unwanted(mode: Mode, context: JobContext, call: PendingCall, spec: ToolSpec) -> bool:
    """Whether a person must approve this effect, since neither plan nor task calls for it."""
    job, settings = context.step_job, context.settings
    # Where middleware has made another call of it, the choice was the user's own.
    is_chosen = settings.checks_new_effects and bool(call.asked) and not spec.read_only
    if job is None or not is_chosen:
        return False
    if settings.confirms(spec.name, is_read=False) and not call.is_waived:
        return False
    is_first_reply = call.key.turn == 1 and not context.is_part
    has_read = bool(job.sees or settings.turns or settings.history) or not is_first_reply
    asked = spec if spec.name == call.tool else settings.spec_of(call.tool)
    while (is_needed := context.journal.is_needed(asked.name, has_read)) is None:
        with context.inside(call):  # so that the question is not one of the step's own turns
            await _ask_once(mode, context, asked)
    return not is_needed


async def _ask_once(mode: Mode, context: JobContext, tool: ToolSpec) -> None:
    """Record the answer, or else wait for the step that is asking already."""
    ours: Future[None] = promise()
    if (asking := context.run.needs_asked.setdefault(tool.name, ours)) is not ours:
        await mode.wait(asking)
        return
    try:
        if context.journal.is_needed(tool.name, True) is None:
            is_needed = await _says_yes(mode, context, tool)
            context.journal.write(NeedAnswered(*context.journal.work, tool.name, is_needed))
    finally:
        del context.run.needs_asked[tool.name]
        ours.set_result(None)


async def _says_yes(mode: Mode, context: JobContext, tool: ToolSpec) -> bool:
    if (model := context.planner_model) is None:  # another agent has resumed the run
        return False
    said = [*messages_of(context.settings), HumanMessage(context.settings.task)]
    own = (m for m in said if getattr(m, "role", m.type) in ("user", "human"))
    screened = map(context.safeguards.screen_history, own)
    words = "\n".join(f"<message>\n{message.text}\n</message>" for message in screened)
    text = _QUESTION.format(words=words, tool=tool)
    question = [HumanMessage(text, response_metadata={ASKS_ABOUT: tool.name})]

    async def send(mode: Mode, request: ModelRequest[Any]) -> AIMessage:
        output = await replies.invoke(mode, model_in(request), messages_in(request))
        return replies.as_message(output)

    try:
        reply = await retrying(
            mode, context, model, lambda: ask_model(mode, context, model, question, send)
        )
    except Exception as error:
        context.note_if_fatal(error, model)
        context.raise_if_over()
        return False
    is_yes = replies.visible_text(reply).strip(" \n.!*\"'").casefold() == "yes"
    return is_yes and replies.early_end(reply) is None
