"""The tools that the planner may use, and which of them it has been shown whole."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace

from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._plan.python.scope import functions_of, tools_named_by
from plan_and_execute._plan.step import Step
from plan_and_execute._planner import prompts
from plan_and_execute._toolbox.shortlist import are_too_many, looked_up, matching

_ASKING = re.compile(r"""(?:```\w*+)?\W*+(?:steps\W++)?(?:answer\W++)?TOOLS:(.+?)[`\s"')}]*""")
"""Those words alone, or as the answer of a plan or a program that has nothing else."""
_TURNS_MATCHED = 2


class Catalogue:
    """Of one request, as it has come out of the middleware.

    Args:
        settings: The run's, with only the tools that the planner may use.
        held_back: Tools to show whole only if they match the task, however few they are.
        wanted: Tools to show whole in any case, after the rest of the prompt.
    """

    def __init__(
        self,
        settings: RunSettings,
        is_python: bool,
        held_back: Collection[str] = (),
        wanted: Collection[str] = (),
    ) -> None:
        self.settings, self._is_python = settings, is_python
        tools = settings.tools or ()
        whole = [tool for tool in tools if tool.name not in held_back]
        self._always = set() if are_too_many(whole) else {tool.name for tool in whole}
        self._rest = [tool for tool in tools if tool.name not in self._always]
        # A task such as "Yes, do it" says what it is about only with the words before it.
        before = [*(turn.task for turn in settings.turns), *(m.text for m in settings.history)]
        about = " ".join([*before[-_TURNS_MATCHED:], settings.task])
        best = set(matching(about, self._rest) if self._rest else ())
        others = {tool.name for tool in self._rest} - best
        self._unseen = others.difference(wanted)
        self._written = functions_of(tools) if is_python else settings.tool_named
        self.is_partial = bool(self._rest)
        self.for_task, self.for_request = self._whole(best), self._whole(others - self._unseen)

    @property
    def fixed(self) -> str:
        """What is the same for every task."""
        if not self._rest:
            return prompts.describe_tools(self.settings, self._is_python)
        names = (name for name, tool in self._written.items() if tool.name not in self._always)
        named = prompts.only_named(names, self._is_python)
        return "\n".join(filter(None, [self._whole(self._always), named]))

    @property
    def text(self) -> str:
        return "\n".join(filter(None, [self.fixed, self.for_task, self.for_request]))

    def _whole(self, names: Collection[str]) -> str:
        if not names:
            return ""
        tools = {written: tool for written, tool in self._written.items() if tool.name in names}
        settings = replace(self.settings, tools=tuple(tools.values()))
        return prompts.describe_tools(settings, self._is_python, written=tools)

    def unseen_in(self, steps: Iterable[Step]) -> set[str]:
        """The tools that the steps name, and whose descriptions the planner has not seen."""
        if not self._unseen:
            return set()
        tools = self.settings.tools or ()
        return {name for step in steps for name in tools_named_by(step, tools)} & self._unseen

    def unseen_in_text(self, reply: str) -> set[str]:
        """The same for a reply that is no usable plan, perhaps because it guessed at arguments."""
        words = {*re.findall(r"(\w+)\(", reply), *re.findall(r'"([^"\n]+)(?=")', reply)}
        return {tool.name for name, tool in self._written.items() if name in words} & self._unseen

    def asked_for(self, reply: str) -> set[str] | None:
        """The tools that a reply asks to see. `None` if it is no such request."""
        if not self._rest or not (found := _ASKING.fullmatch(reply)):
            return None
        asked = (name.strip(" `\"'") for name in re.split("[,，、]", found[1]))
        own = (self._written[name].name if name in self._written else name for name in asked)
        return set(looked_up(own, self._rest))
