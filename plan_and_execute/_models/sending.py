"""Messages, tools' names and calls' ids in the form and size that every provider accepts."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    ChatMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from langchain_core.runnables import RunnableWithFallbacks

from plan_and_execute._engine.jobs import StepJob
from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._engine.shortening import Shortener
from plan_and_execute._engine.step_inputs import room_for_turn
from plan_and_execute._models.cache_marks import blocks_of
from plan_and_execute._models.replies import model_hints, visible_text
from plan_and_execute._plan.limits import (
    BRIEF_CHARS,
    LOCAL_CONTEXT_TOKENS,
    OLLAMA_CONTEXT_TOKENS,
    USUAL_CONTEXT_CHARS,
)
from plan_and_execute._plan.references import map_strings
from plan_and_execute._plan.values.blocks import is_media
from plan_and_execute._plan.values.classes import is_one_of
from plan_and_execute._plan.values.text import length_cap
from plan_and_execute._runtime.client_errors import unwrapped
from plan_and_execute._runtime.context import JobContext, current_context
from plan_and_execute._runtime.current_run import messages_of
from plan_and_execute._runtime.langchain_internals import unsigned
from plan_and_execute._toolbox.invoking import new_call_id

_BUDGET_A_TOKEN = 2
"""Of the three letters that a token holds. The rest is for tools, history and the reply."""
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_ROLES = {"user": HumanMessage, "assistant": AIMessage, "system": SystemMessage}
_OPENING = "(The conversation begins.)"
_MAX_LENGTH = 64
_ACCEPTED = re.compile(rf"[A-Za-z_][A-Za-z0-9_-]{{0,{_MAX_LENGTH - 1}}}")  # Gemini: no digit first


def sendable(messages: Sequence[BaseMessage]) -> list[Any]:
    """The messages with one system message, at the front, and only text that can be encoded."""
    system = [message for message in messages if isinstance(message, SystemMessage)]
    others = [message for message in messages if not isinstance(message, SystemMessage)]
    if len(system) > 1:
        system = [system[0].model_copy(update={"content": _joined([m.content for m in system])})]
    return [_encodable_message(message) for message in [*system, *others]]


def joined_prompts(*prompts: str | SystemMessage | None) -> SystemMessage:
    """System prompts as one. A user's blocks, and the cache marks on them, are kept."""
    contents = [each.content if isinstance(each, SystemMessage) else each for each in prompts]
    return SystemMessage(_joined([*filter(None, contents)]))


def _joined(contents: list[Any]) -> Any:
    if all(isinstance(content, str) for content in contents):
        return "\n\n".join(filter(None, contents))
    return [block for content in contents for block in blocks_of(content)]  # with any cache marks


def _encodable_message(message: BaseMessage) -> BaseMessage:
    fields = {name: getattr(message, name, None) for name in ("content", "tool_calls")}
    changes = {name: new for name, old in fields.items() if (new := encodable(old)) != old}
    return message.model_copy(update=changes) if changes else message


def encodable(value: Any) -> Any:
    """The value with U+FFFD for each lone surrogate, as in a text that was cut inside an emoji."""

    def mended(text: str) -> str:
        if text.isascii() or not _SURROGATE.search(text):
            return text
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")

    return map_strings(value, mended)


def history_of(settings: RunSettings) -> list[Any]:
    """The run's history, fit to stand before one of our requests.

    System messages come first, and then the user speaks. Each tool call is followed by its result,
    or is left out. So is reasoning, which providers tie to the prompt that it was written for.
    """
    history = [_by_role(message) for message in messages_of(settings)]
    turns = list(_turns(history))
    if turns and not isinstance(turns[0], HumanMessage):
        turns.insert(0, HumanMessage(_OPENING))
    if (context := current_context()) is not None:
        turns = [context.safeguards.screen_history(message) for message in turns]
    return sendable([*(m for m in history if isinstance(m, SystemMessage)), *turns])


def _by_role(message: BaseMessage) -> BaseMessage:
    """Most clients do not take a `ChatMessage`."""
    kind = _ROLES.get(message.role) if isinstance(message, ChatMessage) else None
    return message if kind is None else kind(message.content)


def _turns(history: Sequence[BaseMessage]) -> Iterator[BaseMessage]:
    results, taken = _results_by_call(history), set[Any]()
    for position, message in enumerate(history):
        if isinstance(message, AIMessage):
            yield from _reply_and_results(message, results.get(position, {}), taken)
        elif isinstance(message, ToolMessage):
            if results.get(-1, {}).get(message.tool_call_id) is message:  # its call was trimmed
                yield HumanMessage(f"A tool returned: {message.text}")
        elif not isinstance(message, SystemMessage) and str(message.content or "").strip():
            yield message.model_copy(update={"id": None})  # a graph merges those that share one


def _reply_and_results(
    reply: AIMessage, results: dict[Any, ToolMessage], taken: set[Any]
) -> list[BaseMessage]:
    """Some servers number each reply's calls from 0, and clients pair them across the chat."""
    calls, answers = [], []
    for call in {c["id"]: c for c in reply.tool_calls if c["id"] in results}.values():
        own = f"{call['id']}_{len(taken)}" if call["id"] in taken else call["id"]
        taken.add(own)
        calls.append({**call, "id": own})
        answers.append(results[call["id"]].model_copy(update={"tool_call_id": own, "id": None}))
    text, marks = visible_text(reply), unsigned(call["id"] for call in calls)
    plain = AIMessage(text, tool_calls=calls, name=reply.name, additional_kwargs=marks)
    return [plain, *answers] if text or calls else []


def _results_by_call(history: Sequence[BaseMessage]) -> dict[int, dict[Any, ToolMessage]]:
    """By the position of the reply that made the call, or -1 if none did; then by the call's id."""
    made_at: dict[Any, int] = {}
    results: dict[int, dict[Any, ToolMessage]] = {}
    for position, message in enumerate(history):
        if isinstance(message, AIMessage):
            made_at |= {call["id"]: position for call in message.tool_calls}
        elif isinstance(message, ToolMessage):
            call_id = message.tool_call_id
            results.setdefault(made_at.get(call_id, -1), {})[call_id] = message
    return results


def provider_safe_names(names: Iterable[str]) -> dict[str, str]:
    """Map each tool name to a distinct name that providers accept. A valid name is kept."""
    wired = dict.fromkeys(names, "")
    taken = {name for name in wired if _ACCEPTED.fullmatch(name)}
    for name in wired:
        wired[name] = name if _ACCEPTED.fullmatch(name) else _free_name(_stem(name), taken)
        taken.add(wired[name])
    return wired


def _stem(name: str) -> str:
    unaccented = "".join(
        char for char in unicodedata.normalize("NFKD", name) if not unicodedata.combining(char)
    )
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", unaccented).strip("_-")
    return stem if stem[:1].isalpha() else f"tool_{stem}".rstrip("_")


def _free_name(stem: str, taken: set[str]) -> str:
    suffixes = itertools.chain([""], (f"_{number}" for number in itertools.count(2)))
    candidates = (stem[: _MAX_LENGTH - len(suffix)] + suffix for suffix in suffixes)
    return next(name for name in candidates if name not in taken)


def with_distinct_call_ids(reply: Any) -> Any:
    """The reply with new ids for its calls, if any is missing or repeated."""
    ids = [call["id"] for call in reply.tool_calls]
    if all(ids) and len(set(ids)) == len(ids):
        return reply
    calls = [{**call, "id": new_call_id()} for call in reply.tool_calls]
    return reply.model_copy(update={"tool_calls": calls})


def with_budget(settings: RunSettings, models: Iterable[Any]) -> RunSettings:
    """The settings with the `max_context_chars` that suits all the models, unless they have one."""
    if settings.limits.max_context_chars is not None:
        return settings
    budgets = [budget for model in models if model is not None for budget in _budgets(model)]
    least = min((each or USUAL_CONTEXT_CHARS for each in budgets), default=USUAL_CONTEXT_CHARS)
    limits = replace(settings.limits, max_context_chars=least)
    return replace(settings, limits=limits, budget_from="window" if any(budgets) else "default")


def _budgets(model: Any) -> list[int | None]:
    """What fits a model, and each of its fallbacks. `None` where the window is unknown."""
    model = unwrapped(model)
    if isinstance(model, RunnableWithFallbacks):
        return [budget for each in model.runnables for budget in _budgets(each)]
    local = model_hints(model).get("context_tokens")
    if is_one_of(model, ["ChatOllama", "OllamaLLM"]):
        local = model.num_ctx or OLLAMA_CONTEXT_TOKENS
    if local:
        return [local * BRIEF_CHARS // LOCAL_CONTEXT_TOKENS]
    window = (getattr(model, "profile", None) or {}).get("max_input_tokens")
    return [window * _BUDGET_A_TOKEN if window else None]


def within_budget(
    messages: Sequence[AnyMessage], context: JobContext, model: Any
) -> list[AnyMessage]:
    """The messages, with each turn's results cut to the room that the turns before have left.

    So a result is cut alike in every request. Claude refuses a conversation whose earlier turns
    have changed, and any provider's prompt cache misses.
    """
    settings = with_budget(context.settings, [model])  # outside a run, they have none
    shortener = Shortener(settings)
    used = _in_prompt(context.step_job, settings.task, shortener)
    of_history = {
        m.tool_call_id for m in history_of(context.settings) if isinstance(m, ToolMessage)
    }
    earlier = [m for m in messages if isinstance(m, ToolMessage) and m.tool_call_id in of_history]
    cap_in_history = length_cap([shortener.size(m.text) for m in earlier], settings.brief_chars)
    sent: list[AnyMessage] = []
    for are_results, grouped in groupby(messages, lambda m: isinstance(m, ToolMessage)):
        turn = list(grouped)
        if not are_results:
            sent += turn
        elif getattr(turn[0], "tool_call_id", None) in of_history:
            sent += [_cut(message, cap_in_history, Shortener(settings)) for message in turn]
        else:
            sizes = [shortener.size(message.text) for message in turn]
            cap = length_cap(sizes, room_for_turn(shortener.budget, used))
            sent += [_cut(message, cap, shortener) for message in turn]
            used += sum(min(size, cap) for size in sizes)
    texts = {str(message.text) for message in sent if isinstance(message, ToolMessage)}
    results = (r for r in [*context.journal.transcript.results.values()] if r.text in texts)
    if shortener.has_cut or any(shortener.text_of(r.value, r.text) != r.text for r in results):
        context.note_cut()
    return sent


def _in_prompt(job: StepJob | None, task: str, shortener: Shortener) -> int:
    """About how many characters of earlier steps' results the step's prompt holds."""
    return 0 if job is None else max(shortener.size(job.context + job.description) - len(task), 0)


def _cut(message: AnyMessage, most: int, shortener: Shortener) -> AnyMessage:
    """The message with at most that much text. Pictures and files stay."""
    if (text := shortener.one(str(message.text), most)) == message.text:
        return message
    media = [] if isinstance(message.content, str) else list(filter(is_media, message.content))
    content = [{"type": "text", "text": text}, *media] if media else text
    return message.model_copy(update={"content": content})
