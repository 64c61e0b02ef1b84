"""A planner's output, made into a plan that this run can carry out."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property

from plan_and_execute._agent.planning import placeholders
from plan_and_execute._agent.planning.intent import normalize_plan, normalize_step
from plan_and_execute._core.checks import MAX_PROBLEMS
from plan_and_execute._core.errors import PlanError
from plan_and_execute._core.numbering import renumber
from plan_and_execute._core.plan import Plan
from plan_and_execute._core.references import needs, steps_referred_to
from plan_and_execute._core.replies.plan import read_reply
from plan_and_execute._core.replies.streaming import StepStream
from plan_and_execute._core.step import Step
from plan_and_execute._engine.jobs import PlanJob
from plan_and_execute._engine.revisions import checked, checker
from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._runtime.conversation import messages_of


class PlanReader:
    """Reads, renumbers and checks plans for one planning job, against the steps that have run."""

    is_first_try = True
    """Only then does a mere doubt send a plan back, since a model that insists may be right."""

    def __init__(self, settings: RunSettings, job: PlanJob | None, has_model: bool = True) -> None:
        self._settings, self._has_model = settings, has_model
        job = job or PlanJob(brief=settings.task)
        self._completed = (*settings.earlier_steps("completed"), *job.completed)
        self._failed = (*settings.earlier_steps("failed"), *job.failed)
        self._taken = (*settings.earlier, *job.taken)
        self._brief, self._steps_left = job.brief, settings.limits.max_steps - len(job.completed)
        self._tools = None if settings.tools is None else settings.tool_named
        ran = {step.id: step for step in (*self._completed, *self._failed)}
        self._ran = [ran[step_id] for step_id in self._taken if step_id in ran]
        self.first_id = max(self._taken, default=0) + 1

    def read(self, reply: str) -> Plan:
        """Raises `PlanError`, in words that a model can act on."""
        plan = read_reply(reply, first_id=self.first_id, tools=self._tools)
        if not self._settings.can_scope_tools and any(s.code is not None for s in plan.steps):
            raise PlanError('There are no "code" steps here. Use tools and descriptions.')
        if self._settings.earlier and self._may_count_from_1(plan, reply):
            raise PlanError(
                f'Give each step an "id", from {self.first_id}. Without ids, a reference such as '
                "${1} could mean a new step or an earlier turn's."
            )
        return self.accept(plan)

    def _may_count_from_1(self, plan: Plan, reply: str) -> bool:
        """Whether a reply has no ids, and its references would also fit steps numbered from 1."""
        named = [*map(needs, plan.steps), steps_referred_to(plan.answer)]
        if not any(named) or any(n > before for before, ids in enumerate(named) for n in ids):
            return False
        from_1 = read_reply(reply, first_id=1, tools=self._tools)
        return [step.id for step in from_1.steps] != [step.id for step in plan.steps]

    def accept(self, plan: Plan) -> Plan:
        if len(plan.steps) > self._settings.limits.max_steps:
            return plan  # the machine refuses it by name, which no repair should hide
        plan = normalize_plan(
            renumber(plan, self._taken), self._settings.tool_named, self._has_model
        )
        plan = checked(plan, self._settings, self._completed, self._failed)
        if problems := list(self._placeholders(plan)):
            raise PlanError("\n".join(problems[:MAX_PROBLEMS]))
        return plan

    def _placeholders(self, plan: Plan) -> Iterator[str]:
        earlier = {step.id for step in self._completed}
        for step in plan.steps:
            yield from placeholders.in_step(step, earlier, self._told)
            earlier.add(step.id)
        yield from placeholders.in_answer(plan.answer, earlier, self._told)

    @cached_property
    def _told(self) -> str:
        """What the planner has read, and so may be quoting."""
        settings = self._settings
        texts = [self._brief, *(message.text for message in messages_of(settings))]
        texts += [f"{tool.description} {tool.parameters}" for tool in settings.tools or ()]
        return "\n".join([*texts, *(v for v in settings.inputs.values() if isinstance(v, str))])

    def drafts(self, on_step: Callable[[Step], None]) -> Callable[[str], None]:
        """A function to feed the streaming reply to. It goes quiet at the first bad step."""
        steps_in = self._step_stream()
        check = checker(self._settings, self._completed, self._failed)
        earlier = dict(check.completed)
        is_sound, most = True, len(earlier) + self._steps_left

        def feed(text: str) -> None:
            nonlocal is_sound
            for written in steps_in(text):
                step = normalize_step(written, self._settings.tool_named)
                is_new = step.id not in self._taken and len(earlier) < most
                is_sound = is_sound and is_new and not check.step_problems(step, earlier)
                is_sound = is_sound and not any(placeholders.in_step(step, earlier, self._told))
                if is_sound:
                    earlier[step.id] = step
                    on_step(step)

        return feed

    def _step_stream(self) -> Callable[[str], Iterable[Step]]:
        return StepStream(self.first_id, self._tools).feed
