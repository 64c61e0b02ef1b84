"""The pure machine, over random plans, failures and completion orders."""

from hypothesis import given, settings
from hypothesis import strategies as st

from plan_and_execute import Limits, Plan, Step
from plan_and_execute._engine.inputs import JobFinished, RunOpened, StepStreamed
from plan_and_execute._engine.jobs import CancelJob, Failure, Job, Outcome, PlanJob, StepJob
from plan_and_execute._engine.machine import Machine
from plan_and_execute._engine.outbox import retry_delay
from plan_and_execute._engine.report import result_of
from plan_and_execute._engine.settings import RunSettings
from plan_and_execute._engine.state import RunState
from plan_and_execute._plan.references import needs
from plan_and_execute._plan.tools import ToolSpec

TOOLS = (ToolSpec("read", read_only=True), ToolSpec("write"))
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)


@st.composite
def plans(draw):
    steps = []
    for step_id in range(1, draw(st.integers(1, 9)) + 1):
        earlier = st.lists(st.integers(1, step_id - 1), max_size=2) if steps else st.just([])
        refs = [f"${{{n}}}" for n in draw(earlier)]
        tool = draw(st.sampled_from(["read", "read", "write", None]))
        fields = {"tool": tool, "args": {"x": refs}} if tool else {"description": f"Do {refs}"}
        steps.append(Step(id=step_id, depends_on=draw(st.none() | earlier), **fields))
    return Plan(steps=steps)


def must_wait_for(step, plan):
    """The rule of order, written the slow and obvious way."""
    earlier = [other for other in plan.steps if other.id < step.id]
    implied = [other.id for other in earlier if not step.tool == other.tool == "read"]
    return {*needs(step), *(implied if step.depends_on is None else ())}


def machine_for(**options):
    return Machine(RunState(RunSettings(run_id="r", task="t", tools=TOOLS, **options)))


def jobs_in(decided):
    return [command for command in decided[1] if isinstance(command, Job)]


@seeded
@given(plans(), st.integers(1, 4), st.sets(st.integers(1, 9), max_size=2), st.randoms())
def test_steps_start_exactly_when_they_may(plan, room, failing, rng):
    machine = machine_for(plan=plan, limits=Limits(max_concurrency=room))
    running, done, started = jobs_in(machine.handle(RunOpened(0))), set(), []
    started += running
    while running:
        ready = {step.id for step in plan.steps if must_wait_for(step, plan) <= done}
        begun = [job.step.id for job in started]
        assert len(running) <= room and len(begun) == len(set(begun))
        assert set(begun) <= ready
        assert len(running) == room or set(begun) == ready, "a ready step is left waiting"
        job = running.pop(rng.randrange(len(running)))
        if job.step.tool:
            assert job.args == {"x": [f"value {ref[2:-1]}" for ref in job.step.args["x"]]}
        fails = job.step.id in failing
        done |= set() if fails else {job.step.id}
        outcome = Outcome(failure=Failure("no")) if fails else Outcome(f"value {job.step.id}")
        new = jobs_in(machine.handle(JobFinished(0, job.key, outcome)))
        running += new
        started += new
    result = result_of(machine.run)
    assert machine.run.ending and set(result.outputs) == done
    assert (
        (result.status == "completed") == (len(done) == len(plan.steps)) == ("error" not in result)
    )
    for step in result.plan.steps:
        could_run = must_wait_for(step, plan) <= done
        assert step.status == (
            "completed" if step.id in done else "failed" if could_run else "skipped"
        )


@seeded
@given(plans(), plans(), st.integers(0, 9), st.randoms())
def test_drafts_have_no_effects_and_leave_no_trace(final, other, shared, rng):
    drafts = [*final.steps[:shared], *other.steps[min(shared, len(final.steps)) :]]
    machine = machine_for(start_early=True)
    [planning] = jobs_in(machine.handle(RunOpened(0)))
    assert isinstance(planning, PlanJob)
    running = {}

    def tell(fact):
        for command in machine.handle(fact)[1]:
            if isinstance(command, StepJob):
                running[command.key] = command
            elif isinstance(command, CancelJob):
                del running[command.key]

    def finish_one():
        job = running.pop(rng.choice(sorted(running)))
        tell(JobFinished(0, job.key, Outcome(job.step.model_dump_json())))

    for step in drafts:
        tell(StepStreamed(0, planning.key, step))
        while running and rng.random() < 0.5:
            assert all(job.step.tool == "read" for job in running.values())
            finish_one()
    tell(JobFinished(0, planning.key, Outcome(final)))
    while running:
        finish_one()
    assert result_of(machine.run).outputs == {
        step.id: step.model_dump_json() for step in final.steps
    }


def test_backoff_grows_has_jitter_and_honours_retry_after():
    busy = Failure("busy", "transient")
    delays = [retry_delay(busy, tried, 9, "seed") for tried in (1, 3, 5)]
    assert delays == sorted(delays) and delays[2] > 4 * delays[0]
    assert retry_delay(busy, 1, 2, "one") != retry_delay(busy, 1, 2, "other")
    assert retry_delay(Failure("busy", "transient", retry_after=7), 1, 2, "seed") >= 7
    assert retry_delay(Failure("busy", "transient", retry_after=3600), 1, 2, "seed") is None
    assert retry_delay(busy, 3, 2, "seed") is None
