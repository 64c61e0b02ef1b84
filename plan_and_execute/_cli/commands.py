"""What each command does, in this process or on Temporal's workers. Each returns its exit code."""

import contextlib
import dataclasses
import io
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

from plan_and_execute._agent.agent import PlanAndExecuteAgent
from plan_and_execute._agent.executor import Executor
from plan_and_execute._agent.requests import ResumeRequest, StartRequest
from plan_and_execute._cli import output, prompts
from plan_and_execute._cli.arguments import DEFAULT_STORE, PROGRAM
from plan_and_execute._cli.loading import load_model, load_object, load_tools
from plan_and_execute._engine.phases import Phase
from plan_and_execute._engine.report import result_of
from plan_and_execute._plan.drawing.plain import one_line
from plan_and_execute._plan.drawing.run_view import run_lines
from plan_and_execute._plan.errors import ConfigurationError, PlanError, was_cancelled
from plan_and_execute._plan.files.document import to_document
from plan_and_execute._plan.files.json_yaml import read_scalar, unique_keys
from plan_and_execute._plan.files.text_files import plain_lines
from plan_and_execute._plan.inputs import parameter_types
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.python.library import ASK, REPLAN
from plan_and_execute._plan.python.syntax import names_read, shared_tree
from plan_and_execute._plan.result import RunResult, view_of
from plan_and_execute._plan.result_parts import Done
from plan_and_execute._plan.step import Step
from plan_and_execute._plan.values.text import to_json_data
from plan_and_execute._planner.planner import stock_planner
from plan_and_execute._progress.report import check_report_path, write_report
from plan_and_execute._progress.view import View, open_view
from plan_and_execute._runtime.modes import Mode, run_blocking

if TYPE_CHECKING:
    from plan_and_execute._store.runs import StoredRuns
    from plan_and_execute.temporal import TemporalClient

_OF_THE_AGENT = "model tools mcp routines approve confirm confirm_all no_confirm store plan_only"

Request: TypeAlias = StartRequest | ResumeRequest
RunFunction: TypeAlias = Callable[[Request, View | None], RunResult]
"""Starts or resumes a run, here or on Temporal, and shows it in the view if there is one."""
_MAX_TASK_CHARS = 1_000_000
_NOT_UTF_8 = re.compile(r"[\0\udc80-\udcff]")  # UTF-16 has zeros


def needs_model(plan: Plan | None) -> bool:
    if plan is None or not (plan.answer or (plan.steps and plan.steps[-1].kind == "code")):
        return True
    return any(step.kind != "tool" and not _is_code_alone(step) for step in plan.steps)


def _is_code_alone(step: Step) -> bool:
    return step.kind == "code" and names_read(shared_tree(step.code)).isdisjoint({ASK, REPLAN})


def in_this_process(
    options: Namespace, plan: Plan | None, may_summarize: bool = False, **agent_options: Any
) -> RunFunction:
    with contextlib.redirect_stdout(sys.stderr):
        executor = Executor(None, load_tools(options))
    agent = PlanAndExecuteAgent(None, executor, store=options.store, **agent_options)
    # Last, so that a mistake in the arguments is heard of before a long download.
    may_need_model = needs_model(plan) or options.model or agent.approve or may_summarize
    if may_need_model and (llm := load_model(options, is_needed=needs_model(plan))):
        agent.planner, executor.llm = stock_planner(llm, routines=options.routines), llm
    return lambda request, view: run_blocking(
        agent._runner(Mode.BLOCKING, request, None, view).result()
    )


def temporal_client(options: Namespace) -> "TemporalClient":
    from plan_and_execute.temporal import TemporalClient

    for name in _OF_THE_AGENT.split():
        if getattr(options, name, None):
            raise ConfigurationError(
                f"--{name.replace('_', '-')} cannot be used with --temporal: "
                "the worker's agent has its own model, tools and options."
            )
    where = {"namespace": options.namespace, "task_queue": options.task_queue}
    return TemporalClient(options.temporal, **where, notify=output.say)


def on_temporal(options: Namespace) -> RunFunction:
    client = temporal_client(options)

    def run(request: Request, view: View | None) -> RunResult:
        on_event = view.show if view else None
        if isinstance(request, ResumeRequest) and request.is_retry:
            return client.retry(request.run_id, on_event=on_event)
        if isinstance(request, ResumeRequest):
            return client.resume(
                request.run_id, request.decision, pause_id=request.pause_id, on_event=on_event
            )
        plan, inputs, run_id = request.plan, request.inputs, request.run_id
        return client.run(request.task, plan=plan, inputs=inputs, run_id=run_id, on_event=on_event)

    return run


def see_through(runner: RunFunction, request: Request, options: Namespace) -> RunResult:
    """Run until it ends, asking about each pause if there is a terminal to ask on."""
    with _showing(options) as view:
        result = runner(request, view)
    prompter = prompts.Prompter()
    while (pause := result.pause) is not None and prompts.has_terminal():
        output.show_pause(pause, options)
        if (decision := prompter.ask(pause)) is None:
            break
        try:
            with _showing(options) as view:
                result = runner(ResumeRequest(pause.run_id, decision, pause.id), view)
        except (ConfigurationError, PlanError) as error:
            if hasattr(error, "result"):
                raise  # the decision was taken, and the run went wrong after it
            output.say(str(error))
    return result


@contextlib.contextmanager
def _showing(options: Namespace) -> Iterator[View | None]:
    view = None if options.quiet else open_view(sys.stderr, answer=False)
    try:
        with contextlib.redirect_stdout(sys.stderr):  # what tools print is not the answer
            yield view
    except BaseException as error:
        if options.store and isinstance(result := getattr(error, "result", None), RunResult):
            output.say(f"To go on: {output.resume_command(result.run_id, options)}")
        raise
    finally:
        if view is not None:
            view.close()


def task(options: Namespace) -> int:
    plan = Plan.load(options.plan) if options.plan else None
    typed = parameter_types(plan)
    inputs = unique_keys([_named_value(each, typed) for each in options.input])
    start = StartRequest(
        _task_text(options), plan, inputs, run_id=options.run_id, plan_only=options.plan_only
    )
    if options.temporal:
        return output.finish(see_through(on_temporal(options), start, options), options)
    if sum(map(bool, [options.confirm, options.confirm_all, options.no_confirm])) > 1:
        raise ConfigurationError("Give either --confirm, --confirm-all or --no-confirm.")
    confirm = False if options.no_confirm else options.confirm_all or options.confirm or None
    if (options.approve or confirm) and not prompts.has_terminal():
        options.store = options.store or DEFAULT_STORE  # the pause must outlive this process
    runner = in_this_process(options, plan, approve=options.approve, confirm=confirm)
    options.quiet |= options.plan_only
    result = see_through(runner, start, options)
    if result.pause is not None and not options.store:
        question = result.pause.message
        return output.fail(f"Nobody decided: {question} Pass --store to keep such runs.")
    if not options.plan_only or result.error is not None:
        return output.finish(result, options)
    output.print_json(to_document(result.plan))
    if options.report:
        write_report(result, options.report)
    return 0


def resume(options: Namespace) -> int:
    return _go_on(_resume_request(options), options)


def retry(options: Namespace) -> int:
    return _go_on(ResumeRequest(options.run_id, is_retry=True), options)


def _go_on(request: ResumeRequest, options: Namespace) -> int:
    request = dataclasses.replace(request, inputs=dict(map(_named_value, options.input)))
    if options.temporal:
        runner = on_temporal(options)
    else:
        saved = _saved(options).peek(options.run_id)
        if saved.is_cancelled:
            raise was_cancelled(options.run_id)
        is_retried = request.is_retry and saved.has_failed
        if saved.phase is Phase.ENDED and request.pause_id is None and not is_retried:
            return output.finish(result_of(saved), options)
        is_new_plan = isinstance(request.decision, Plan | str) and saved.phase is Phase.APPROVING
        began = saved.settings
        may_summarize = began.has_summarizer and bool(began.confirm)  # as it must after a skip
        runner = in_this_process(options, None if is_new_plan else began.plan, may_summarize)
    return output.finish(see_through(runner, request, options), options)


def runs(options: Namespace) -> int:
    listed = _saved(options).store.runs()
    if options.json:
        output.print_json([to_json_data(dataclasses.asdict(run)) for run in listed])
    elif not listed:
        output.say("There are no saved runs.")
    else:
        width = max(len(one_line(run.run_id)) for run in listed)
        for run in listed:
            name, began = one_line(run.run_id), f"{run.created.astimezone():%Y-%m-%d %H:%M}"
            print(f"{name:{width}}  {run.status:11}  {began}  {one_line(run.task, 60)}")
    return 0


def show(options: Namespace) -> int:
    return _print_run(_read_run(options), options)


def cancel(options: Namespace) -> int:
    keeper = temporal_client(options) if options.temporal else _saved(options)
    return _print_run(keeper.cancel(options.run_id), options)


def _print_run(result: RunResult, options: Namespace) -> int:
    if options.json:
        output.print_json(result.to_dict())
    elif not options.quiet:
        print("\n".join(run_lines(view_of(result))))
    if options.report:
        write_report(result, options.report)
    return 0


def delete(options: Namespace) -> int:
    saved = _saved(options)
    for run_id in options.run_ids:
        saved.delete(run_id)
    return 0


def worker(options: Namespace) -> int:
    from plan_and_execute.temporal import TemporalWorker

    agent = load_object(options.agent)
    if not isinstance(agent, PlanAndExecuteAgent):
        raise ConfigurationError(
            f"{options.agent} is not a PlanAndExecuteAgent. Write module:agent."
        )
    named = {name: getattr(options, name) for name in ("namespace", "task_queue", "max_jobs")}
    given = {name: value for name, value in named.items() if value is not None}
    given["plain_inputs"] = options.plain_inputs
    with TemporalWorker(agent, options.temporal, **given) as serving:
        output.say(f"Serving the {serving}. Ctrl-C stops.")
        serving.run()
        output.say("Stopping once the jobs under way have finished. Ctrl-C again stops at once.")
    return 0


_COMMANDS = {
    each.__name__: each for each in (task, resume, retry, runs, show, cancel, delete, worker)
}


def run_command(options: Namespace) -> int:
    if report := getattr(options, "report", None):
        check_report_path(report)
    return _COMMANDS[options.command](options)


def _saved(options: Namespace) -> "StoredRuns":
    from plan_and_execute._store.runs import StoredRuns

    options.store = options.store or DEFAULT_STORE
    return StoredRuns(options.store, create=False)


def _read_run(options: Namespace) -> RunResult:
    if options.temporal:
        return temporal_client(options).get_run(options.run_id)
    return _saved(options).read(options.run_id)


def _task_text(options: Namespace) -> str:
    text: str | None = options.task
    if text is None and options.plan:
        return "Carry out the plan, and report its result."
    if text == "-" or (text is None and not sys.stdin.isatty()):
        text = _standard_input()
    if not (text := plain_lines(text or "").strip()):
        raise ConfigurationError(f'There is no task. Try: {PROGRAM} "What is 15% of 240?"')
    return text


def _standard_input() -> str:
    if isinstance(sys.stdin, io.TextIOWrapper):
        sys.stdin.reconfigure(encoding="utf-8", errors="surrogateescape")
    text = sys.stdin.read(_MAX_TASK_CHARS + 1)
    if _NOT_UTF_8.search(text):
        raise ConfigurationError("Standard input is not UTF-8 text. Convert it first.")
    if len(text) > _MAX_TASK_CHARS:
        raise ConfigurationError(f"The task is longer than {_MAX_TASK_CHARS:,} characters.")
    return text


def _named_value(written: str, typed: Collection[str] = ()) -> tuple[str, Any]:
    """The value of a name in `typed` stays text, for the run to read as its parameter's type."""
    name, has_value, value = written.partition("=")
    if not has_value or not name.strip():
        raise ConfigurationError(f"--input takes NAME=VALUE, not {written!r}.")
    try:
        return name.strip(), value if name.strip() in typed else read_scalar(value)
    except PlanError as error:
        raise ConfigurationError(f"--input {name}: {error}") from None


def _resume_request(options: Namespace) -> ResumeRequest:
    if options.reason is not None and options.skip is None:
        raise ConfigurationError("--reason goes with --skip.")
    if not options.all and options.skip is None:
        return ResumeRequest(options.run_id, _decision(options), options.pause_id)
    if (pause := _read_run(options).pause) is None or not pause.calls:
        raise ConfigurationError(
            f"Run {options.run_id!r} is not waiting at a list of calls, so --all and --skip "
            "do not apply. If it ended in an error, use retry."
        )
    size = len(pause.calls)
    decisions = prompts.all_but(
        prompts.read_numbers(options.skip, size), options.reason or "", size
    )
    return ResumeRequest(options.run_id, decisions, options.pause_id or pause.id)


def _decision(options: Namespace) -> Any:
    if options.yes or options.no:
        return options.yes
    if options.args is not None:
        return prompts.read_arguments(options.args)
    if options.plan is not None:
        return prompts.read_edited_plan(options.plan)
    return options.reply if options.done is None else Done(read_scalar(options.done))
