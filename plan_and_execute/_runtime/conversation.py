"""A run's history: its earlier turns as messages, and then the messages that it was given."""

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from plan_and_execute._core.shortening import shortened
from plan_and_execute._engine.settings import RunSettings

_SHARE_OF_CONTEXT = 2
_SHARE_OF_TURN = 6


def messages_of(settings: RunSettings) -> list[BaseMessage]:
    """The newest turns that fit in half of `max_context_chars`. System messages never lapse."""
    room = settings.limits.max_context_chars // _SHARE_OF_CONTEXT
    most = max(room // _SHARE_OF_TURN, 1)
    messages = list(settings.history)
    for turn in reversed(settings.turns):
        task, reply = shortened(turn.task, most), shortened(turn.reply, most)
        said = [*turn.history, HumanMessage(task), AIMessage(reply)]
        room -= sum(len(message.text) for message in said)
        if room < 0:  # its own history may be long, and the last turn's words are always wanted
            is_last = turn is settings.turns[-1]
            said = [m for m in turn.history if isinstance(m, SystemMessage)] + said[-2:] * is_last
        messages = [*said, *messages]
    return messages
