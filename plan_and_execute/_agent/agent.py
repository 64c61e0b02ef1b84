"""`PlanAndExecuteAgent`, the coordinator, and the factory that builds one.

`docs/architecture.md` follows a run from here to a tool and back.
"""

import os
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Any, Literal, NoReturn

from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import MessageLikeRepresentation, SystemMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langchain_core.stores import BaseStore
from langchain_core.tools import BaseTool
from pydantic import BaseModel

from plan_and_execute._agent import runnable
from plan_and_execute._agent.executor import Executor
from plan_and_execute._agent.node import agent_node
from plan_and_execute._agent.options import AgentOptions, ConfirmOption, open_runs
from plan_and_execute._agent.requests import ResumeRequest, StartRequest, check_listing
from plan_and_execute._agent.results import for_caller
from plan_and_execute._agent.runner import Runner
from plan_and_execute._agent.summarizer import Summarizer, instructed
from plan_and_execute._engine.settings import ReplanPolicy
from plan_and_execute._models.resolve import Model, resolve_model
from plan_and_execute._plan.drawing.run_list import RunList, listed_status
from plan_and_execute._plan.errors import ConfigurationError
from plan_and_execute._plan.limits import Limits
from plan_and_execute._plan.plan import Plan
from plan_and_execute._plan.result import RunResult, RunStatus
from plan_and_execute._plan.result_parts import Pause
from plan_and_execute._plan.spellings import UnknownOptionError, naming_ours
from plan_and_execute._planner.planner import PlanFormat, stock_planner
from plan_and_execute._progress.view import View
from plan_and_execute._routines.storage import RoutinesOption
from plan_and_execute._runtime.modes import Mode, run_blocking
from plan_and_execute._toolbox.toolbox import ToolLike
from plan_and_execute.events import Event

History = Sequence[MessageLikeRepresentation]


class PlanAndExecuteAgent(Runnable[Any, RunResult]):
    """Plans a task, carries out the steps, and answers. One agent serves many callers at once.

    Args:
        planner: A `Planner`, or any object with `plan` or `aplan`. `None` if you pass every plan.
        executor: An `Executor`, or any object with `execute_step` or `aexecute_step`.
        summarizer: A model or a `Summarizer`. By default the planner's model, else the
            executor's; with neither, the last result is the answer.
        limits: The bounds of each run.
        replan: `"on_failure"`, `"always"` (after each step) or `"never"`.
        approve: Pause on every plan and replan.
        confirm: The names of tools to pause before, or `True` for every tool with effects.
            That is the default for a small local model. `False` also lets a model add effects
            that neither its first plan nor the task calls for. A dict gives each tool `True`,
            `False`, or a function of a call's arguments that says whether it needs a person.
        on_pause: Decides a pause at once. If it returns `None`, the run returns paused.
        store: A SQLite path or database URL that keeps runs. Without one they wait in memory.
        response_format: A Pydantic model for `result.structured_response`.
        verbose: Show the plan and each step as it happens.
    """

    @naming_ours
    def __init__(
        self,
        planner: Any,
        executor: Any,
        *,
        summarizer: Summarizer | Model | None = None,
        limits: Limits | None = None,
        replan: ReplanPolicy = "on_failure",
        approve: bool = False,
        confirm: ConfirmOption | None = None,
        on_pause: Callable[[Pause], Any] | None = None,
        store: str | os.PathLike[str] | None = None,
        response_format: type[BaseModel] | None = None,
        verbose: bool = False,
    ) -> None:
        self.planner, self.executor, self.summarizer = planner, executor, summarizer
        self.limits = Limits() if limits is None else limits
        self.replan, self.approve, self.confirm, self.on_pause = replan, approve, confirm, on_pause
        self.response_format, self.verbose = response_format, verbose
        AgentOptions.of(self)  # so that a mistake is raised here, and not at the first run
        self._runs = open_runs(store)

    @naming_ours
    def run(
        self,
        input_str: str,
        *,
        plan: Plan | None = None,
        inputs: Mapping[str, Any] | None = None,
        history: History | None = None,
        run_id: str | None = None,
        after: RunResult | None = None,
        thread_id: str | None = None,
        reuse: RunResult | None = None,
        tools: Collection[str] | None = None,
        context: Any = None,
        config: RunnableConfig | None = None,
    ) -> RunResult:
        """Do a task. A run that goes wrong returns too, with `error` and its finished work.

        Args:
            input_str: The task.
            plan: A plan to run. It is replanned only at its own `replan` steps.
            inputs: The values of `${inputs.name}`.
            history: The conversation so far.
            run_id: A name for the run, not used before.
            after: The turn that this one follows. Its results and variables can be used.
            thread_id: The same, with the last run that was given this name.
            reuse: An earlier run of `plan`. Only changed steps, and what depends on them, are run.
            tools: The names of the only tools that this run can see or call. By default, all.
            context: For `ToolRuntime` and middleware. It is never stored.
            config: LangChain's callbacks, tags and metadata.

        Raises:
            ConfigurationError: The call cannot work.
            PlanError: `plan` does not fit the tools or the inputs.
            RunError: The store cannot be used.
            Exception: The provider's own, for a refused key or an unknown model. Whatever
                interrupts a run, Ctrl-C included, carries the run so far as `.result`.
        """
        start = StartRequest(
            input_str, plan, inputs, history, run_id, after, thread_id, reuse, tools, context
        )
        return run_blocking(self._runner(Mode.BLOCKING, start, config).result())

    @naming_ours
    async def arun(
        self,
        input_str: str,
        *,
        plan: Plan | None = None,
        inputs: Mapping[str, Any] | None = None,
        history: History | None = None,
        run_id: str | None = None,
        after: RunResult | None = None,
        thread_id: str | None = None,
        reuse: RunResult | None = None,
        tools: Collection[str] | None = None,
        context: Any = None,
        config: RunnableConfig | None = None,
    ) -> RunResult:
        """The async twin of `run`."""
        start = StartRequest(
            input_str, plan, inputs, history, run_id, after, thread_id, reuse, tools, context
        )
        return await self._runner(Mode.ASYNC, start, config).result()

    @naming_ours
    def events(
        self,
        input_str: str,
        *,
        plan: Plan | None = None,
        inputs: Mapping[str, Any] | None = None,
        history: History | None = None,
        run_id: str | None = None,
        after: RunResult | None = None,
        thread_id: str | None = None,
        reuse: RunResult | None = None,
        tools: Collection[str] | None = None,
        context: Any = None,
        config: RunnableConfig | None = None,
    ) -> Iterator[Event]:
        """`run`, event by event. The last has `.result`. Leaving the loop stops the run."""
        start = StartRequest(
            input_str, plan, inputs, history, run_id, after, thread_id, reuse, tools, context
        )
        return self._runner(Mode.BLOCKING, start, config).events()

    @naming_ours
    def aevents(
        self,
        input_str: str,
        *,
        plan: Plan | None = None,
        inputs: Mapping[str, Any] | None = None,
        history: History | None = None,
        run_id: str | None = None,
        after: RunResult | None = None,
        thread_id: str | None = None,
        reuse: RunResult | None = None,
        tools: Collection[str] | None = None,
        context: Any = None,
        config: RunnableConfig | None = None,
    ) -> AsyncIterator[Event]:
        """The async twin of `events`."""
        start = StartRequest(
            input_str, plan, inputs, history, run_id, after, thread_id, reuse, tools, context
        )
        return self._runner(Mode.ASYNC, start, config).aevents()

    @naming_ours
    def plan(
        self,
        input_str: str,
        *,
        inputs: Mapping[str, Any] | None = None,
        history: History | None = None,
        after: RunResult | None = None,
        thread_id: str | None = None,
        tools: Collection[str] | None = None,
        context: Any = None,
        config: RunnableConfig | None = None,
    ) -> Plan:
        """Only plan. Raises `PlanError` if the planner fails or its plan is refused."""
        start = StartRequest(
            input_str,
            inputs=inputs,
            history=history,
            after=after,
            thread_id=thread_id,
            tools=tools,
            context=context,
            plan_only=True,
        )
        return run_blocking(self._runner(Mode.BLOCKING, start, config).plan())

    @naming_ours
    async def aplan(
        self,
        input_str: str,
        *,
        inputs: Mapping[str, Any] | None = None,
        history: History | None = None,
        after: RunResult | None = None,
        thread_id: str | None = None,
        tools: Collection[str] | None = None,
        context: Any = None,
        config: RunnableConfig | None = None,
    ) -> Plan:
        """The async twin of `plan`."""
        start = StartRequest(
            input_str,
            inputs=inputs,
            history=history,
            after=after,
            thread_id=thread_id,
            tools=tools,
            context=context,
            plan_only=True,
        )
        return await self._runner(Mode.ASYNC, start, config).plan()

    def resume(
        self,
        run_id: str,
        decision: Any = None,
        *,
        pause_id: str | None = None,
        inputs: Mapping[str, Any] | None = None,
        context: Any = None,
        config: RunnableConfig | None = None,
    ) -> RunResult:
        """Go on with a run that paused or was cut off. A finished run returns its result.

        `None` decides nothing. With `pause_id`, a decision meant for another pause is refused.
        A list decides each of `pause.calls`. Unless this agent still has them, pass again the
        `context`, the `configurable` values and the injected `inputs` that the run began with.

        Raises:
            RunError: The run is unknown, cancelled, alive elsewhere, or not at that pause.
            ConfigurationError: The pause cannot take that decision, or a tool or value is missing.
            PlanError: An edited plan does not check out. The pause stands.
        """
        resume = ResumeRequest(run_id, decision, pause_id, context, inputs)
        return run_blocking(self._runner(Mode.BLOCKING, resume, config).result())

    async def aresume(
        self,
        run_id: str,
        decision: Any = None,
        *,
        pause_id: str | None = None,
        inputs: Mapping[str, Any] | None = None,
        context: Any = None,
        config: RunnableConfig | None = None,
    ) -> RunResult:
        """The async twin of `resume`."""
        resume = ResumeRequest(run_id, decision, pause_id, context, inputs)
        return await self._runner(Mode.ASYNC, resume, config).result()

    def resume_events(
        self,
        run_id: str,
        decision: Any = None,
        *,
        pause_id: str | None = None,
        inputs: Mapping[str, Any] | None = None,
        context: Any = None,
        config: RunnableConfig | None = None,
    ) -> Iterator[Event]:
        """`resume`, event by event. The last has `.result`. Leaving the loop stops the run."""
        resume = ResumeRequest(run_id, decision, pause_id, context, inputs)
        return self._runner(Mode.BLOCKING, resume, config).events()

    def aresume_events(
        self,
        run_id: str,
        decision: Any = None,
        *,
        pause_id: str | None = None,
        inputs: Mapping[str, Any] | None = None,
        context: Any = None,
        config: RunnableConfig | None = None,
    ) -> AsyncIterator[Event]:
        """The async twin of `resume_events`."""
        resume = ResumeRequest(run_id, decision, pause_id, context, inputs)
        return self._runner(Mode.ASYNC, resume, config).aevents()

    def retry(
        self,
        run_id: str,
        *,
        inputs: Mapping[str, Any] | None = None,
        context: Any = None,
        config: RunnableConfig | None = None,
    ) -> RunResult:
        """Go on with a run that ended in an error, and make only the calls that did not finish.

        A call that was refused, or may have happened, pauses. For any other run this is `resume`.

        Raises:
            RunError: The run is unknown, cancelled, or alive elsewhere.
            ConfigurationError: A tool is missing, or a value, as for `resume`.
        """
        retry = ResumeRequest(run_id, context=context, inputs=inputs, is_retry=True)
        return run_blocking(self._runner(Mode.BLOCKING, retry, config).result())

    async def aretry(
        self,
        run_id: str,
        *,
        inputs: Mapping[str, Any] | None = None,
        context: Any = None,
        config: RunnableConfig | None = None,
    ) -> RunResult:
        """The async twin of `retry`."""
        retry = ResumeRequest(run_id, context=context, inputs=inputs, is_retry=True)
        return await self._runner(Mode.ASYNC, retry, config).result()

    def cancel(self, run_id: str) -> RunResult:
        """End a paused, running or interrupted run for good, and return what it had done.

        It does not wait for a call that is under way, which is listed as `"unknown"`. Whoever is
        running it gets the same result. A run that has ended is left as it is.

        Raises:
            RunError: The run is unknown.
        """
        return for_caller(self._runs.cancel(run_id), self.resume)

    async def acancel(self, run_id: str) -> RunResult:
        """The async twin of `cancel`."""
        return await Mode.ASYNC.call(self.cancel, None, run_id)

    def get_run(self, run_id: str) -> RunResult:
        """A kept run as it stands, without going on with it."""
        return for_caller(self._runs.read(run_id), self.resume)

    def list_runs(
        self,
        *,
        status: RunStatus | Literal["cancelled"] | None = None,
        thread_id: str | None = None,
        before: datetime | None = None,
        limit: int = 50,
    ) -> list[RunResult]:
        """The newest kept runs, or those of them with this status or in this thread.

        For the next page, pass the last one's `created_at` as `before`.
        """
        check_listing(status, thread_id, before, limit)
        newest = self._runs.newest(status, thread_id, before)
        found = (run for run in newest if status in (None, run.status, listed_status(run)))
        return RunList(for_caller(run, self.resume) for run in islice(found, limit))

    def delete_run(self, run_id: str) -> None:
        """Forget a kept run. Raises `RunError` if it is unknown or still running."""
        self._runs.delete(run_id)

    def __call__(self, *args: Any, **options: Any) -> NoReturn:
        """Refused, with what to write: 0.x chains could be called."""
        raise UnknownOptionError('Write agent.run(task), or agent.invoke({"input": task}).')

    @property
    def InputType(self) -> type[str]:
        return str

    @property
    def OutputType(self) -> type[Any]:
        return dict[str, Any]

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> RunResult:
        """`run` on a string, `{"input": ...}` or `{"messages": [...]}`."""
        start = runnable.read_input(input, kwargs, config)
        return run_blocking(self._runner(Mode.BLOCKING, start, config).result())

    async def ainvoke(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> RunResult:
        start = runnable.read_input(input, kwargs, config)
        return await self._runner(Mode.ASYNC, start, config).result()

    def as_tool(
        self,
        args_schema: type[BaseModel] | None = None,
        *,
        name: str | None = None,
        description: str | None = None,
        arg_types: dict[str, type] | None = None,
    ) -> BaseTool:
        """This agent as a tool that takes a task and gives the answer. A failed run is an error."""
        if args_schema is not None or arg_types is not None:
            return super().as_tool(
                args_schema, name=name, description=description, arg_types=arg_types
            )
        return runnable.agent_tool(self, name, description)

    def as_node(self) -> Runnable[Any, dict[str, Any]]:
        """This agent as a node of a graph whose state has `messages`.

        A pause interrupts the graph, and `Command(resume=decision)` goes on with the same run.
        It writes only `messages`, and `structured_response` if there is a `response_format`.
        """
        return agent_node(self)

    def _runner(
        self,
        mode: Mode,
        request: StartRequest | ResumeRequest,
        config: RunnableConfig | None,
        view: View | None = None,
    ) -> Runner:
        return Runner(mode, AgentOptions.of(self), self._runs, request, config, view)


@partial(naming_ours, passes_on_to=PlanAndExecuteAgent.__init__)
def create_plan_and_execute_agent(
    tools: Sequence[ToolLike] | None,
    *,
    llm: Model | None = None,
    planner_llm: Model | None = None,
    executor_llm: Model | None = None,
    read_only: bool | Collection[str] | None = None,
    middleware: Sequence[AgentMiddleware[Any, Any]] = (),
    plan_format: PlanFormat | None = None,
    system_prompt: str | SystemMessage | None = None,
    cache: BaseStore[str, Any] | None = None,
    routines: RoutinesOption | None = None,
    **options: Any,
) -> PlanAndExecuteAgent:
    """An agent with the stock planner and executor.

    Args:
        tools: `BaseTool`s or plain functions.
        llm: A model; a name for `init_chat_model`; `"local"` or `"local:<hub repo or GGUF
            path>"`; or by default the one that the environment or `.env` names.
        planner_llm: Plans and summarizes, in place of `llm`.
        executor_llm: Carries out agent steps, in place of `llm`.
        read_only: The names of tools that have no effects, or `True` for all.
        middleware: LangChain agent middleware, for every step. Its `wrap_model_call` also sees
            the planner and the summarizer, and LangChain's PII and call limits hold for the run.
        plan_format: `"json"` for a `Planner`, or `"python"` for a `ProgramPlanner`. By default,
            Python for a small local model and JSON for any other.
        system_prompt: Your own instructions, for the planner, the steps and the summarizer.
        cache: A LangChain store that takes bytes, in which plans that worked are kept.
        routines: Where functions that worked are kept for later tasks, as for `ProgramPlanner`.
            It implies `plan_format="python"`.
        **options: Any option of `PlanAndExecuteAgent`.
    """
    if planner_llm is None or executor_llm is None:
        llm = resolve_model(llm)
    if not isinstance(prompt := system_prompt, str | SystemMessage | None):
        raise ConfigurationError(f"system_prompt must be text, not a {type(prompt).__name__}.")
    planner_llm = llm if planner_llm is None else planner_llm
    planner = stock_planner(planner_llm, plan_format, routines, system_prompt=prompt, cache=cache)
    if prompt:
        given = options.get("summarizer")
        options["summarizer"] = instructed(planner.llm if given is None else given, prompt)
    executor_llm = llm if executor_llm is None else executor_llm
    executor = Executor(
        executor_llm, tools, system_prompt=prompt, read_only=read_only, middleware=middleware
    )
    return PlanAndExecuteAgent(planner, executor, **options)
