"""The routines that the planner is shown for one task."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from langchain.agents.middleware import ModelRequest

from plan_and_execute._engine.lessons import may_keep_functions
from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._plan.python.routine import Routine, with_callees
from plan_and_execute._plan.values.text import to_text
from plan_and_execute._planner.prompts import describe_tools
from plan_and_execute._routines import prompts
from plan_and_execute._routines.shelf import (
    Shelf,
    Source,
    may_add,
    storage_for,
    tools_of,
)
from plan_and_execute._runtime.context import screened
from plan_and_execute._runtime.failures import to_failure
from plan_and_execute._runtime.modes import Mode

logger = logging.getLogger("plan_and_execute")
_FEW_TOOLS_CHARS = 4000
"""Leaving out tools that take less saves too little to risk a second request."""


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
        return "".join([f"{prompts.HEADING}\n", *sources, self._values]) if sources else ""

    @property
    def _values(self) -> str:
        """With no tools to read, the model needs the spelling of what a routine passes to them."""
        taken = {name for tool in self.tools for name in self.settings.spec_of(tool).parameters}
        seen = (pair for tool in self.settings.tools or () for pair in tool.seen_values.items())
        values = {name: each for name, each in seen if name in taken and self.are_alone}
        return screened(f"{prompts.VALUES} {to_text(values)}\n") if values else ""

    @property
    def tools(self) -> set[str]:
        return tools_of(self.shown.values(), self.settings)

    @property
    def may_suffice(self) -> bool:
        if self.is_small or not prompts.one_may_fit(self.settings.task, self.shown.values()):
            return False
        return len(describe_tools(self.settings, is_python=True)) > _FEW_TOOLS_CHARS

    def instructions(self, usual: str) -> str:
        if self.are_alone:
            return prompts.CALLING
        return f"{usual}\n{prompts.WRITING}" if self.wants_function else usual

    def without_hidden(
        self, request: ModelRequest[Any], offered: Collection[str] | None
    ) -> ModelRequest[Any]:
        """The request, less each routine that needs a tool which middleware has taken out."""
        messages = request.messages
        for name, routine in [*(every := dict(self.shown)).items()] if offered is not None else ():
            if tools_of(with_callees([name], every).values(), self.settings) - {*(offered or ())}:
                del self.shown[name]
                text = _as_shown(routine)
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
