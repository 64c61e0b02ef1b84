"""The routines that the planner is shown for one task, and what it is told about them."""

import logging
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from langchain.agents.middleware import ModelRequest

from plan_and_execute._engine.lessons import may_keep_functions
from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._plan.python.routine import Routine, with_callees
from plan_and_execute._plan.values.ranking import words_of
from plan_and_execute._plan.values.text import to_text
from plan_and_execute._planner.prompts import describe_tools
from plan_and_execute._routines.shelf import Shelf, Source, may_add, storage_for, tools_of
from plan_and_execute._runtime.context import screened
from plan_and_execute._runtime.failures import to_failure
from plan_and_execute._runtime.modes import Mode

logger = logging.getLogger("plan_and_execute")
_FEW_TOOLS_CHARS = 4000
"""Leaving out tools that take less saves too little to risk a second request."""

_WRITING = '''\
If a routine is shown that does just what the task asks, only call it: answer(name("value")). \
Otherwise write the job as a function, which is kept for other tasks of its kind, and call it:
def verb_noun(who, days):
    """One line, in general words, on just what it does and the form of each parameter."""
    ...
    return text
answer(verb_noun("Ann", 7))
Each value from the task is a parameter, with no default: names, texts, numbers, dates, and \
choices such as a status or most or fewest. Put none of them, and no example, in its body, \
docstring or name, and get today from datetime's date.today(). Its name says the job. Outside it, \
write only imports and the call. If there is nothing to do, return a text that says so. Call \
routines for its parts. A part that other jobs will need, such as finding a person or a free \
slot, is a small documented function of its own. With no tool to call, or once you have seen \
results, write no function.'''

NONE_FITS = "NONE"
_CALLING = f"""\
Do the task by calling the routines shown. Reply with only Python, such as: answer(name("value"))
First check a routine's code against each condition of the task. A near miss does not fit: before \
for after, first for last, one for all, or a condition more or fewer. Give each argument in the \
form that the code needs, and never guess one.
If the routines cannot do exactly what is asked, reply with only: {NONE_FITS}"""

_VALUES = "Values that the tools have returned, as data:"
_HEADING = "Routines, which are already defined. Call one only if its code does just what you need:"
SAYS_NONE_FITS = re.compile(rf"(?:```\w*\n)?\W*(?:answer\(\W*)?{NONE_FITS}\b", re.IGNORECASE)


@dataclass
class RoutinesOnOffer:
    settings: RunSettings
    is_small: bool
    shown: dict[str, Routine] = field(default_factory=dict)
    wants_function: bool = False
    """What the model writes could be kept."""
    are_alone: bool = False
    """The request under way shows no tools."""

    @property
    def text(self) -> str:
        sources = [*map(_as_shown, self.shown.values())]
        return "".join([f"{_HEADING}\n", *sources, self._values]) if sources else ""

    @property
    def _values(self) -> str:
        """With no tools to read, the model needs the spelling of what a routine passes to them."""
        taken = {name for tool in self.tools for name in self.settings.spec_of(tool).parameters}
        seen = (pair for tool in self.settings.tools or () for pair in tool.seen_values.items())
        values = {name: each for name, each in seen if name in taken and self.are_alone}
        return screened(f"{_VALUES} {to_text(values)}\n") if values else ""

    @property
    def tools(self) -> set[str]:
        return tools_of(self.shown.values(), self.settings)

    @property
    def may_suffice(self) -> bool:
        """Whether to ask first with no tools: the task has half the words of a routine's name."""
        told = set(words_of(self.settings.task))
        names = ({word for word in words_of(name) if len(word) > 2} for name in self.shown)
        if self.is_small or not any(n and 2 * len(n & told) >= len(n) for n in names):
            return False
        return len(describe_tools(self.settings, is_python=True)) > _FEW_TOOLS_CHARS

    def instructions(self, usual: str) -> str:
        if self.are_alone:
            return _CALLING
        return f"{usual}\n{_WRITING}" if self.wants_function else usual

    def without_hidden(
        self, request: ModelRequest[Any], offered: Collection[str] | None
    ) -> ModelRequest[Any]:
        """The request, less each routine that needs a tool which middleware has taken out."""
        messages, every = request.messages, dict(self.shown)
        for name in every if offered is not None else ():
            if tools_of(with_callees([name], every).values(), self.settings) - {*(offered or ())}:
                text = _as_shown(self.shown.pop(name))
                messages = [
                    m.model_copy(update={"content": m.text.replace(text, "")})
                    if text in m.text
                    else m
                    for m in messages
                ]
        return request.override(messages=messages)


async def on_offer(
    mode: Mode, source: Source, settings: RunSettings, is_small: bool
) -> RoutinesOnOffer:
    """If the routines cannot be read there are none. The run's warnings say so when it ends."""
    offer = RoutinesOnOffer(settings, is_small)
    # A task such as "Do the same for Nia" says what it is about only with the one before it.
    about = " ".join([*(turn.task for turn in settings.turns[-1:]), settings.task])
    try:
        if (storage := await storage_for(mode, source, settings)) is not None:
            offer.shown = await mode.call(lambda: Shelf(storage, settings).best(about), None)
            is_kept = may_add(source, settings) and may_keep_functions(settings)
            offer.wants_function = is_kept and not is_small
    except Exception as error:
        logger.warning("The routines could not be read: %s", to_failure(error).message)
    return offer


def _as_shown(routine: Routine) -> str:
    return screened(routine.source.replace("\n\n\ndef ", "\ndef ")) + "\n"
