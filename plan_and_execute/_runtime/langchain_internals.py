"""Every use of a private name of LangChain or LangGraph, each for want of a public way.

`tests/runs/test_langchain_internals.py` tests each assumption, so an upgrade that breaks one says
which. Overriding a hook in a subclass, as `_generate` is meant to be, does not count.
"""

import base64
import functools
import inspect
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from itertools import count
from typing import Any
from uuid import UUID
from weakref import WeakKeyDictionary

from langchain_core._api import suppress_langchain_beta_warning
from langchain_core.language_models import LLM, BaseChatModel
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool
from langchain_core.tools.base import (
    InjectedToolCallId,
    _is_injected_arg_type,
    get_all_basemodel_annotations,
)
from langgraph.prebuilt.tool_node import _get_all_injected_args
from langgraph.pregel._messages import StreamMessagesHandler
from langgraph.pregel.protocol import StreamProtocol
from langgraph.runtime import DEFAULT_RUNTIME
from pydantic import BaseModel, ConfigDict

without_beta_warnings = suppress_langchain_beta_warning

# LangGraph's config

_RUNTIME = "__pregel_runtime"  # the enclosing graph's store, context and stream writer
_STREAM = "__pregel_stream"
_ADDED_TO_ANY = ("__*", "checkpoint_*", "message_history")
_ADDED_TO_GRAPH = ("thread_id", "run_id", "assistant_id", "graph_id", "langgraph_*", "x-*")


def outside_graph(configurable: Mapping[str, Any], context: Any = None) -> dict[str, Any]:
    """The caller's `configurable`, less what would tie a step to an enclosing graph's replay.

    A `context` takes the place of that graph's.
    """
    kept = {k: v for k, v in configurable.items() if not k.startswith(("__pregel", "checkpoint_"))}
    kept[_RUNTIME] = configurable.get(_RUNTIME) or DEFAULT_RUNTIME  # for a tool step's tool too
    if context is not None:
        kept[_RUNTIME] = kept[_RUNTIME].override(context=context)
    if _RUNTIME in configurable:  # a graph that is given a stream uses its parent's writer
        kept[_STREAM] = StreamProtocol(lambda chunk: None, set())
    return kept


def graph_context(configurable: Mapping[str, Any]) -> Any:
    """The enclosing graph's `context`, if there is one."""
    return configurable.get(_RUNTIME, DEFAULT_RUNTIME).context


def callers_own(configurable: Mapping[str, Any]) -> dict[str, Any]:
    """The values in `configurable`, less those of LangChain, an enclosing graph and its server."""
    added = _ADDED_TO_ANY + _ADDED_TO_GRAPH * (_RUNTIME in configurable)
    given = ((name, value) for name, value in configurable.items() if value is not None)
    return {name: value for name, value in given if not any(fnmatchcase(name, a) for a in added)}


def is_in_history_wrapper(configurable: Mapping[str, Any]) -> bool:
    """Whether the caller is a `RunnableWithMessageHistory`."""
    return "message_history" in configurable


class _Scratchpad:
    """`interrupt()` asks one for its answer, and the scratchpads of a graph ask their parent."""

    def __init__(self, answer: Callable[[], Any]) -> None:
        self.resume: list[Any] = []
        self.interrupt_counter = count().__next__
        self._answer = answer

    def get_null_resume(self, consume: bool = False) -> Any:
        answer = self._answer()
        if answer is None:  # `interrupt()` expects as many answers as questions
            self.resume, self.interrupt_counter = [], count().__next__
        return answer


def answering_interrupts(answer: Callable[[], Any]) -> dict[str, Any]:
    """The `configurable` keys under which `interrupt()` returns `answer()`, or raises for `None`.

    They reach into nested graphs, and need no checkpointer.
    """
    return {
        "__pregel_scratchpad": _Scratchpad(answer),
        "__pregel_send": lambda writes: None,
        "checkpoint_ns": "",
    }


def parallel_task_index() -> int | None:
    """Which of the tasks that were sent to a node together is running, if this is one of them."""
    path = ensure_config().get("metadata", {}).get("langgraph_path", ())
    return (
        path[1] if len(path) > 1 and path[0] == "__pregel_push" and type(path[1]) is int else None
    )


def streams_messages(config: RunnableConfig) -> bool:
    """Whether the config is of a node whose graph has `stream_mode="messages"`."""
    handlers = getattr(config.get("callbacks"), "handlers", ())
    is_node = "langgraph_checkpoint_ns" in config.get("metadata", {})
    return is_node and any(isinstance(each, StreamMessagesHandler) for each in handlers)


def spent_resume(config: RunnableConfig) -> tuple[Any, tuple[Any, ...]] | None:
    """A node's checkpointer, and the arguments of `put_writes` that erase its graph's last answer.

    LangGraph keeps the value of `Command(resume=...)` until the node ends. On `invoke(None)` it
    would give that value to the node's next `interrupt()` too, which nobody has answered.
    """
    for saver, place in current_checkpoints(config):
        if place["configurable"]["checkpoint_ns"] == "":
            return saver, (place, [("__resume__", None)], str(UUID(int=0)))
    return None


def current_checkpoints(config: RunnableConfig) -> Iterator[tuple[Any, RunnableConfig]]:
    """For each graph around a node, the checkpointer and the checkpoint that it is at."""
    given = config.get("configurable", {})
    if saver := given.get("__pregel_checkpointer"):
        for graph, checkpoint in given.get("checkpoint_map", {}).items():
            place = {"checkpoint_ns": graph, "checkpoint_id": checkpoint}
            yield saver, {"configurable": {"thread_id": str(given["thread_id"]), **place}}


def last_interrupts(checkpoint: Any) -> list[Any]:
    """What a saved checkpoint's tasks last asked."""
    writes = checkpoint.pending_writes or ()
    return [each.value for _, name, asked in writes if name == "__interrupt__" for each in asked]


_asked: WeakKeyDictionary[Any, dict[tuple[int, str], Iterator[int]]] = WeakKeyDictionary()


def node_attempt(config: RunnableConfig) -> int | None:
    """Which try of its `RetryPolicy` a graph's task is at, from 1. `None` outside a task."""
    info = config.get("configurable", {}).get(_RUNTIME, DEFAULT_RUNTIME).execution_info
    is_task = info is not None and config["configurable"].get("checkpoint_ns")
    return info.node_attempt if is_task else None


def times_before_in_node(config: RunnableConfig, question: str) -> int:
    """How often this was asked before, in this attempt of a graph's task."""
    # Of a task's own objects, this is one that can be referred to weakly.
    counts = _asked.setdefault(config["configurable"]["__pregel_scratchpad"].get_null_resume, {})
    return next(counts.setdefault((node_attempt(config) or 0, question), count()))


def asked_in_node(config: RunnableConfig) -> set[tuple[int, str]]:
    """What `times_before_in_node` has been asked in a graph's task, each with the attempt."""
    return set(_asked.get(config["configurable"]["__pregel_scratchpad"].get_null_resume, {}))


def has_raised(checkpoint: Any, config: RunnableConfig) -> bool:
    """Whether the config's task has ended in an error at this saved checkpoint."""
    task = config["configurable"][_RUNTIME].execution_info.task_id
    return any(write[:2] == (task, "__error__") for write in checkpoint.pending_writes or ())


def is_graph_node(tags: Sequence[str] | None) -> bool:
    """Whether a chain that starts with these tags is a node of a graph."""
    return any(tag.startswith("graph:step:") for tag in tags or ())


# Tools


def function_of(tool: BaseTool) -> Callable[..., Any]:
    """The function that does a tool's work."""
    return getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run


def listed_mcp_tool(tool: BaseTool) -> Any:
    """The server's own listing of a tool of `langchain.mcp`, which leaves out its output schema."""
    return _enclosed(tool).get("tool")


def mcp_transport(tool: BaseTool) -> Any:
    """How a tool of `langchain.mcp` reaches its server. `None` if it is one of a group."""
    return getattr(_enclosed(tool).get("client"), "transport", None)


def _enclosed(tool: BaseTool) -> Mapping[str, Any]:
    function = inspect.unwrap(function_of(tool))
    return inspect.getclosurevars(function).nonlocals if inspect.isfunction(function) else {}


def injected_parameters(tool: BaseTool) -> Sequence[str]:
    """The parameters of its function that LangChain fills, even if its schema lacks them."""
    return list(getattr(tool, "_injected_args_keys", ()))


def filled_by_graph(tool: BaseTool) -> set[str | None]:
    """The parameters that get a graph's state, store or runtime, or the call's id."""
    found = _get_all_injected_args(tool)
    hints = get_all_basemodel_annotations(tool.get_input_schema())
    ids = (name for name, hint in hints.items() if _is_injected_arg_type(hint, InjectedToolCallId))
    return {*found.state, found.store, found.runtime, "tool_call_id", *ids}


def has_own_async(tool: BaseTool) -> bool:
    if hasattr(tool, "coroutine"):
        return tool.coroutine is not None
    return type(tool)._arun is not BaseTool._arun and not only_raises(tool._arun)


def has_own_sync(tool: BaseTool) -> bool:
    if hasattr(tool, "coroutine"):
        return getattr(tool, "func", True) is not None
    # `_run` is abstract, so an async-only subclass has one that only raises.
    return not (has_own_async(tool) and only_raises(tool._run))


def only_raises(method: Any) -> bool:
    """Whether a method is a stub whose whole body raises `NotImplementedError`."""
    names = getattr(getattr(method, "__code__", None), "co_names", ())
    return tuple(names) == ("NotImplementedError",)


def running(tool: BaseTool, run: Any, arun: Any) -> BaseTool:
    """A copy of a tool whose work is done by these functions. Either may be `None`."""
    copy = tool.model_copy()
    vars(copy).update(_run=run or arun, _arun=arun or run)
    return copy


def capturing_result(tool: BaseTool, results: list[Any]) -> BaseTool:
    """A copy that notes what the tool returns or raises, before LangChain turns it into text."""

    @functools.wraps(tool._run)
    def run(*args: Any, **kwargs: Any) -> Any:
        with _noting_errors(results):
            results.append(tool._run(*args, **kwargs))
        return results[-1]

    @functools.wraps(tool._arun)
    async def arun(*args: Any, **kwargs: Any) -> Any:
        with _noting_errors(results):
            results.append(await tool._arun(*args, **kwargs))
        return results[-1]

    return running(tool, run, arun)


def hiding_arguments(tool: BaseTool) -> BaseTool:
    """A copy whose schema shows no argument's value, since an injected one may be a secret.

    Pydantic would, in an error and in its warning when LangChain dumps a bare `ToolRuntime`.
    """
    if isinstance(schema := tool.args_schema, type) and issubclass(schema, BaseModel):
        return tool.model_copy(update={"args_schema": _hiding_values(schema)})
    return tool


def parsed_arguments(tool: BaseTool, args: dict[str, Any]) -> dict[str, Any]:
    """What the tool's function would get: validated, with defaults. Raises as the tool would."""
    return dict(hiding_arguments(tool)._parse_input(args, "call"))  # type: ignore[arg-type]


@functools.lru_cache(maxsize=256)
def _hiding_values(schema: Any) -> type[BaseModel]:
    body = {
        "__module__": schema.__module__,
        "model_config": ConfigDict(hide_input_in_errors=True),
        "model_dump": functools.partialmethod(schema.model_dump, warnings=False),
    }
    return type(schema.__name__, (schema,), body)


@contextmanager
def _noting_errors(results: list[Any]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        results.append(error)
        raise


# Models


def lacks_async(model: Any, *, streaming: bool = False) -> bool:
    """Whether a model's async methods would only run its sync ones in asyncio's pool."""
    kind = type(model)
    base = next((base for base in (BaseChatModel, LLM) if issubclass(kind, base)), None)
    if base is None:
        return False

    def has_own(name: str) -> bool:
        return getattr(kind, name, None) is not getattr(base, name, None)

    if streaming and (has_own("_stream") or has_own("_astream")):
        return not has_own("_astream")
    return not (has_own("_agenerate") or has_own("_acall") or has_own("ainvoke"))


def identifying_params(model: Any) -> Any:
    """The settings that tell one model from another of its class."""
    return getattr(model, "_identifying_params", None)


def unsigned(call_ids: Iterable[Any]) -> dict[str, Any]:
    """A message's `additional_kwargs`, to tell Gemini that its calls come from another chat."""
    # The client decodes a signature, and its SDK encodes that again as the word that Gemini knows.
    word = base64.b64encode(base64.urlsafe_b64decode("skip_thought_signature_validator")).decode()
    marks = dict.fromkeys(call_ids, word)
    return {"__gemini_function_call_thought_signatures__": marks} if marks else {}


# Middleware

_LIMIT_NOTICE = re.compile(r"Model call limits? exceeded|(?:'.{1,80}' t|T)ool call limit reached")


def is_limit_notice(text: str) -> bool:
    """Whether a reply is the ordinary message with which a limit middleware ends an agent."""
    return _LIMIT_NOTICE.match(text) is not None


def without_edit_notice(text: str, middleware: Sequence[Any]) -> str:
    """A result, less the note that `HumanInTheLoopMiddleware` puts before an edited call's."""
    notices = tuple(filter(None, (getattr(layer, "edit_notice", None) for layer in middleware)))
    if not text.startswith(notices):
        return text
    return text.partition("\n\nTool response:")[2].removeprefix("\n")
