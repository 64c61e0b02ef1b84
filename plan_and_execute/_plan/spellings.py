"""What to write in place of an option of LangChain 0.x or of `create_agent`."""

import functools
import inspect
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeVar, cast

from plan_and_execute._plan.errors import ConfigurationError

F = TypeVar("F", bound=Callable[..., Any])

_NAMES_BY_ADVICE = {
    "Write llm= in its place. The factory, Planner, Executor and Summarizer take it.": "model",
    "Write executor=.": "executer",
    "Pass it to create_plan_and_execute_agent, which makes the Planner and the Executor.": (
        "llm tools system_prompt middleware cache"
    ),
    "Pass planner and executor to PlanAndExecuteAgent, or llm= to the factory, which makes both.": (
        "planner executor agent agent_path"
    ),
    "Pass system_prompt= when you make the agent.": "prompt agent_kwargs",
    "Pass the task first, as in run(task), and other values in inputs=.": "input input_key",
    "Pass run(task, history=messages), or use invoke({'messages': ...}).": "messages chat_history",
    "Pass run(task, thread_id=...) to keep a conversation, or history= with messages.": "memory",
    'Pass store="runs.db" to keep runs, and run(task, thread_id=...) to keep a conversation.': (
        "checkpointer durability"
    ),
    'Pass it in the config, as in run(task, config={"callbacks": [...], "tags": [...]}).': (
        "callbacks callback_manager tags metadata run_name"
    ),
    'Set agent.name, or pass run(task, config={"run_name": ...}).': "name",
    "Pass limits=Limits(max_step_calls=...) for each step, or max_model_calls= for the run.": (
        "max_iterations recursion_limit"
    ),
    "Pass limits=Limits(run_timeout=...), or step_timeout= for each step.": "max_execution_time",
    "Pass limits=Limits(max_context_chars=...).": "trim_intermediate_steps",
    "Leave it out: a reply that cannot be read always goes back to the model, within Limits.": (
        "handle_parsing_errors"
    ),
    "Leave it out: a run that meets a limit returns its finished work, with result.error.": (
        "early_stopping_method"
    ),
    "Leave it out: every result has final_answer, intermediate_steps, steps and run_id.": (
        "return_intermediate_steps step_container output_key return_only_outputs include_run_info"
    ),
    "Leave it out: every step is shown the task.": "include_task_in_prompt",
    "Pass confirm= with the tools to pause before, or approve=True for each plan.": (
        "interrupt_before interrupt_after"
    ),
    "Leave it out, and pass run(task, context=...).": "context_schema",
    "Declare it on a middleware, or keep values in current_run().state.": "state_schema",
    "Pass verbose=True when you make the agent.": "debug verbose",
    "Use agent.events(task), or agent.as_node() in a graph.": "stream_mode transformers",
}
_ADVICE = {name: advice for advice, names in _NAMES_BY_ADVICE.items() for name in names.split()}


class UnknownOptionError(ConfigurationError, TypeError):
    """A `TypeError` too, as Python's own complaint about an argument would be."""


def check_options(given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            advice = _ADVICE.get(name) or f"Options: {', '.join(known)}."
            raise UnknownOptionError(f"Unknown option {name!r}. {advice}")


def naming_ours(function: F, passes_on_to: Callable[..., Any] | None = None) -> F:
    """The function, raising an error that says what to write if its arguments do not fit.

    `passes_on_to` is the function whose keyword-only parameters its `**options` stand for.
    """
    own = [p for p in inspect.signature(function).parameters.values() if p.kind != p.VAR_KEYWORD]
    others = inspect.signature(passes_on_to).parameters.values() if passes_on_to else ()
    known = [p.name for p in own if p.name != "self"]
    known += [p.name for p in others if p.kind == p.KEYWORD_ONLY]
    leading = [p.name for p in own if p.kind != p.KEYWORD_ONLY]

    def check(args: tuple[Any, ...], options: dict[str, Any]) -> None:
        check_options(options, known)
        if len(args) > len(leading) or options.keys() & leading[: len(args)]:
            first = [name for name in leading if name != "self"]
            call = f"{function.__qualname__.removesuffix('.__init__')}({', '.join(first)}, ...)"
            rest = ", ".join(f"{name}=" for name in known[len(first) :])
            raise UnknownOptionError(f"Write {call}, and give all else by name: {rest}.")

    def call(*args: Any, **options: Any) -> Any:
        check(args, options)
        return function(*args, **options)

    async def acall(*args: Any, **options: Any) -> Any:
        return await call(*args, **options)

    return cast(
        F, functools.wraps(function)(acall if inspect.iscoroutinefunction(function) else call)
    )
