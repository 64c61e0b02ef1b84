"""What one call of `Planner.plan` keeps from one request to the next."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from langchain_core.stores import BaseStore

from plan_and_execute._engine.jobs import PlanJob
from plan_and_execute._plan.plan import Plan, plan_json
from plan_and_execute._plan.python.writing import write_program
from plan_and_execute._plan.step import Step
from plan_and_execute._planner import prompts
from plan_and_execute._planner.catalogue import Catalogue
from plan_and_execute._planner.offer import offered_settings
from plan_and_execute._planner.programs import ProgramReader
from plan_and_execute._planner.reading import PlanReader
from plan_and_execute._planner.routines import RoutinesOnOffer
from plan_and_execute._runtime.context import JobContext


@dataclass(frozen=True)
class PlanSyntax:
    instructions: str
    write_example: Callable[[Plan], str]
    reader: type[PlanReader]


JSON = PlanSyntax(prompts.INSTRUCTIONS, plan_json, PlanReader)
PYTHON = PlanSyntax(prompts.PROGRAM_INSTRUCTIONS, write_program, ProgramReader)


@dataclass
class PlanWork:
    context: JobContext
    job: PlanJob | None
    syntax: PlanSyntax
    cache: BaseStore[str, Any] | None = None
    key: str | None = None
    """In the cache. It is that of the first request."""
    variables: dict[str, Any] = field(default_factory=dict)
    """Those that a subclass has passed to `chain`."""
    wanted: set[str] = field(default_factory=set)
    """The tools to describe, whether or not they match the task."""
    routines: RoutinesOnOffer | None = None

    # Of the latest request.
    asked: Sequence[str] = ()
    is_second_try: bool = False
    shown: Catalogue | None = None
    given: Plan | None = None
    """The reply, if the cache or the user's chain gave a `Plan`."""
    is_recalled: bool = False

    @property
    def is_replan(self) -> bool:
        return self.job is not None and not self.job.is_first

    @cached_property
    def _about_run(self) -> str:
        """It is worked out once, since it reads each cell of the tables."""
        return prompts.describe_run(self.context.run, self.syntax is PYTHON, self.is_replan)

    @property
    def notes(self) -> str:
        return self._about_run if self.routines is None else self.routines.text + self._about_run

    @property
    def instructions(self) -> str:
        ours = self.syntax.instructions
        return ours if self.routines is None else self.routines.instructions(ours)

    @property
    def shows_only_routines(self) -> bool:
        return self.routines is not None and self.routines.are_alone

    def catalogue(self) -> Catalogue:
        settings, held_back = offered_settings(self.context), self.context.held_back
        is_python = self.syntax is PYTHON
        self.shown = self.shown or Catalogue(settings, is_python, held_back, self.wanted)
        return self.shown

    def poster(self) -> Callable[[Step], None]:
        """Passes on streamed steps, until one might call a tool that is unseen or hidden."""
        is_open = True

        def post(step: Step) -> None:
            nonlocal is_open
            may_stray = self.context.offered is not None and step.kind != "tool"
            if is_open := is_open and not may_stray and not self.catalogue().unseen_in([step]):
                self.context.post(step)

        return post
