"""The one gate for tool calls. It never asks who is calling.

    in_turn:  wait for the effects written before it
    call:     replay if it has finished -> retry loop -> the user's middleware
    make:         allowed? -> reuse? -> within limits? -> approved? -> record the start -> the tool
    call:     back out through the middleware -> record what came out

`call` is the outer half and `make` the inner, so that a replay never reaches the middleware, and
what is judged is the call that is really made. The verdicts come from `_engine/calls.py`.
"""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Any, NoReturn, TypeAlias

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphBubbleUp

from plan_and_execute._engine.call_ids import CallId
from plan_and_execute._engine.calls import (
    IF_DONE,
    Ask,
    Confirm,
    OverLimit,
    Replay,
    Reuse,
    Run,
    Skipped,
    Take,
    Verdict,
)
from plan_and_execute._engine.jobs import Failure, PauseRequest, ToolResult, cannot_be_saved
from plan_and_execute._engine.ledger import given_by_hand
from plan_and_execute._engine.pauses import confirmation_message
from plan_and_execute._engine.records import (
    CallAnswered,
    CallEnded,
    CallRetried,
    CallStarted,
    OwnCodeChanged,
)
from plan_and_execute._engine.steps import EVENT_CHARS
from plan_and_execute._gate.new_effects import is_unwanted
from plan_and_execute._gate.tried_calls import note_call
from plan_and_execute._plan.arguments import fit_arguments, ill_fitting
from plan_and_execute._plan.errors import RunError
from plan_and_execute._plan.references import map_strings
from plan_and_execute._plan.resolving import copy_data, is_large, own_argument
from plan_and_execute._plan.result_parts import Done
from plan_and_execute._plan.surprises import leaves_doubt
from plan_and_execute._plan.tools import ToolSpec
from plan_and_execute._plan.values.classes import class_name
from plan_and_execute._plan.values.fingerprints import digest, fingerprint
from plan_and_execute._plan.values.text import call_text, excerpt, to_json_data
from plan_and_execute._runtime.client_errors import REFUSED_BY_PROVIDER, may_have_happened
from plan_and_execute._runtime.context import Answer, JobContext, PendingCall
from plan_and_execute._runtime.failures import (
    raised_again,
    result_of_error,
    scrubbed,
    to_failure,
)
from plan_and_execute._runtime.interrupts import note_interrupt
from plan_and_execute._runtime.modes import AbandonedError, Mode
from plan_and_execute._runtime.retrying import retrying
from plan_and_execute._runtime.threads import promise
from plan_and_execute._toolbox.invoking import invoke_tool
from plan_and_execute._toolbox.toolbox import RegisteredTool, refuse_outside_run
from plan_and_execute.events import ToolFinished, ToolStarted

_MAX_APPROVALS = 10
_OWN_CODE = CallId.own("code")
_KEEPS_CHANGING = (
    "The arguments of {} had changed after each approval. If middleware adds a time or an id to "
    "them, decide with pause.args in place of True."
)

Through: TypeAlias = Callable[[PendingCall], Awaitable[ToolResult]]
"""Carries a call through the user's middleware to `ToolGate.make`, and gives what came out."""


class AwaitingDecision(GraphBubbleUp):
    """The call needs a person first. Middleware that lets interrupts pass lets this pass."""


class ToolGate:
    """The gate, for the calls of one job."""

    def __init__(self, context: JobContext) -> None:
        self._context, self._journal = context, context.journal

    @asynccontextmanager
    async def in_turn(
        self, mode: Mode, key: CallId, spec: ToolSpec, after: CallId | None
    ) -> AsyncIterator[None]:
        """For calls that are made side by side: an effect waits for those written before it.

        `after` is the key of the call before. If an earlier effect needs a decision, this raises
        `AwaitingDecision` too.

        The wait is outside the middleware, which may hold a lock that the earlier call needs.
        """
        turns = self._context.exchange.effect_turns
        if (ours := turns.setdefault(key, promise())).done():  # middleware has sent it again
            ours = promise()
        before = None if after is None else turns.setdefault(after, promise())
        if spec.read_only:  # it waits for nothing, and passes the turn on
            if before is None:
                ours.set_result(False)
            else:
                before.add_done_callback(lambda turn: ours.set_result(turn.result()))
            yield
            return
        try:
            if before is not None and await mode.wait(before):
                raise AwaitingDecision
            yield
        except BaseException:  # a tool's error is a result, so this is a pause or a stop
            ours.set_result(True)
            raise
        ours.set_result(False)

    async def call(
        self,
        mode: Mode,
        key: CallId,
        entry: RegisteredTool,
        args: dict[str, Any],
        through: Through | None = None,
    ) -> Answer:
        """What came of one call of a step. A tool's error is the result's `failure`.

        Args:
            mode: How to wait.
            key: The call's id, which must be the same each time the step is replayed.
            entry: The tool.
            args: Its arguments, fitted to its parameters.
            through: The way to `make`, if there is middleware on it.

        Raises:
            AwaitingDecision: The job's context has the question.
        """
        self._context.raise_if_over()
        call = self._pending(key, entry.spec, args, has_middleware=through is not None)
        if (replayed := self._replay(call)) is not None:
            return self._answer(call, replayed)
        try:
            result = await self._with_retries(mode, call, entry, through)
        except Exception as error:
            note_interrupt(self._context, error, call)
            result = result_of_error(error, entry.tool)
        if (failure := result.failure) is not None and call.next_slot:
            message = " ".join([failure.message, *ill_fitting(args, entry.spec, failure.message)])
            result = replace(result, failure=replace(failure, message=message))
        if call.is_unknown and result.failure is not None and self._context.is_part:
            result = replace(result, failure=replace(result.failure, kind="final"))  # no `except`
        if self._context.is_waiting_at(call.key):
            self._record_results(call)
            raise AwaitingDecision
        return self._answer(call, await self._record_answer(mode, call, result))

    def _answer(self, call: PendingCall, result: ToolResult) -> Answer:
        if self._context.settings.custom_executor:
            note_call(self._context, call, result)
        is_recorded = self._journal.transcript.results.get(call.key) is result
        return Answer(result, call.key if is_recorded else None)

    async def make(
        self,
        mode: Mode,
        call: PendingCall,
        entry: RegisteredTool,
        args: dict[str, Any],
        call_id: str | None = None,
        config: RunnableConfig | None = None,
    ) -> ToolResult:
        """Make a call as the middleware has passed it on, if the rules allow.

        Raises:
            AwaitingDecision: The job's context has the question.
            Exception: Whatever the tool raises, for the middleware to see.
        """
        context, spec = self._context, entry.spec
        context.raise_if_over()
        if context.is_waiting_at(call.key):
            raise AwaitingDecision
        if context.step_job is None and entry.guarded_by:
            refuse_outside_run(entry)
        if not context.allows(spec.name):
            return ToolResult(failure=Failure(f"{spec.name!r} is not available in this step."))
        injected: dict[str, Any] = {}
        if entry.injected and (given := context.settings.inputs | context.settings.injected | args):
            injected = {name: given[name] for name in entry.injected if name in given}
            args = {name: value for name, value in args.items() if name not in injected}
        self._record_results(call)
        await self._weigh(mode, call, spec, args, injected)
        verdict, args = self._judge(call, spec, args)
        call.next_slot, call.is_unmade = verdict.slot + 1, isinstance(verdict, Reuse | Skipped)
        call.is_unmade |= isinstance(verdict, Replay) and verdict.result.is_skipped
        if isinstance(verdict, Run):
            call.has_effects |= not spec.read_only
            call.last = await self._invoke(
                mode, call, verdict.slot, entry, args, injected, call_id, config
            )
        else:
            call.last = verdict.result
            if isinstance(verdict, Replay) and verdict.result.missing is not None:
                # The middleware is about to act on it, and would take an excerpt for the whole.
                raise context.fail_at_limit(cannot_be_saved(verdict.result.missing))
            if verdict.result.raised is not None:
                raise raised_again(verdict.result)
        return call.last

    async def preview(
        self, mode: Mode, key: CallId, spec: ToolSpec, args: dict[str, Any]
    ) -> Verdict:
        """The verdict that a call would get if no middleware changed it. It is not started."""
        call = self._pending(key, spec, args, has_middleware=False)
        settings = self._context.settings
        await self._weigh(mode, call, spec, args, {**settings.inputs, **settings.injected})
        if isinstance(verdict := self._verdict(self._describe(call, spec, args)), Confirm):
            self._context.rules = {}  # the override is passed over, so the call must pause
        return verdict

    async def _weigh(
        self,
        mode: Mode,
        call: PendingCall,
        spec: ToolSpec,
        args: dict[str, Any],
        inputs: dict[str, Any],
    ) -> None:
        """Ask what `judge` cannot, since it only reads: the user's rule, and then the model."""
        waives = self._context.rules.get(spec.name)
        call.is_waived = waives is not None and await mode.call(waives, None, args, inputs)
        call.is_unwanted = await is_unwanted(mode, self._context, call, spec)

    def _verdict(self, start: CallStarted) -> Verdict:
        with self._journal.lock:
            if isinstance(verdict := self._journal.judge(start), Take):
                self._journal.write(verdict.record)
                return verdict.then
            return verdict

    def raise_doubt(self) -> None:
        """Before effects that we cannot see: pause if a reused effect may have been undone."""
        call = self._pending(_OWN_CODE, spec := ToolSpec(""), {}, has_middleware=False)
        if isinstance(verdict := self._verdict(self._describe(call, spec, call.args)), Ask):
            self._context.requests.setdefault(_OWN_CODE, verdict.request)
            raise AwaitingDecision

    def _pending(
        self, key: CallId, spec: ToolSpec, args: dict[str, Any], *, has_middleware: bool
    ) -> PendingCall:
        call = PendingCall(key, spec.name, args, "" if spec.read_only else fingerprint(args, spec))
        job = self._context.step_job
        if job is not None and args is job.args and not self._context.is_part:
            may_change = has_middleware and self._needs_fingerprint(spec)
            large = {name: value for name, value in args.items() if is_large(value)}
            call.large_args = {name: digest(v) if may_change else None for name, v in large.items()}
        return call

    def _needs_fingerprint(self, spec: ToolSpec) -> bool:
        return not spec.read_only or self._context.settings.confirms(spec.name, is_read=True)

    def _replay(self, call: PendingCall) -> ToolResult | None:
        """What came out before. If the effect here was another call, a person must decide."""
        transcript = self._journal.transcript
        while transcript.asked.get(call.key, call.asked) != call.asked:
            key = call.key.question(f"changed to {call.asked}")
            if (decision := transcript.decisions.get(key)) is None:
                message = (
                    "This step made a different call when it got here before, and now asks for "
                    f"{call_text(call.tool, call.args)}. Make this call too?"
                )
                self._pause(
                    call, PauseRequest("unknown", message, key, call.tool, copy_data(call.args))
                )
            if isinstance(decision.value, Done):
                return given_by_hand(decision.value)
            call.key = call.key.changed_to(call.asked)
        result = transcript.results.get(call.key)
        is_lost_read = result and result.missing and call.key not in transcript.asked
        return None if is_lost_read else result  # only its text was kept, so it is read again

    async def _with_retries(
        self, mode: Mode, call: PendingCall, entry: RegisteredTool, through: Through | None
    ) -> ToolResult:
        is_first = True

        async def attempt() -> ToolResult:
            nonlocal is_first
            if not is_first:
                self._journal.write(CallRetried(*self._journal.work))
                for place in [p for p in self._context.interrupts if p.subject == call.key]:
                    del self._context.interrupts[place]  # its questions have the same answers
            is_first, call.next_slot = False, 0
            if through is not None:
                return await through(call)
            with self._context.inside(call):
                return await self.make(mode, call, entry, call.args)

        is_doubted = "read_only" in entry.only_hinted and self._context.settings.confirms(call.tool)
        if not entry.spec.read_only or is_doubted:  # its approval was for one call
            return await attempt()
        return await retrying(
            mode, self._context, entry.tool, attempt, lambda: not call.has_effects
        )

    def _judge(
        self, call: PendingCall, spec: ToolSpec, args: dict[str, Any]
    ) -> tuple[Replay | Reuse | Skipped | Run | OverLimit, dict[str, Any]]:
        """Get the verdict and record it. Returns it with the arguments that the tool is to get."""
        fitted = args if args is call.args else fit_arguments(args, spec)
        start = self._describe(call, spec, fitted, unfitted=args)
        with self._journal.lock:
            match verdict := self._verdict(start):
                case Ask():
                    self._pause(call, verdict.request)
                case Confirm():
                    self._pause(call, self._confirmation(start, verdict, fitted))
                case OverLimit() if verdict.limit.ends_run:
                    raise self._context.fail_at_limit(verdict.failure)
                case Reuse():
                    self._journal.write(
                        replace(start, slot=verdict.slot, reuses=verdict.source, is_listed=False)
                    )
                case Skipped():
                    self._journal.write(replace(start, slot=verdict.slot, skipped=verdict.reason))
                case Run():
                    if verdict.edit is not None:
                        fitted = fit_arguments(copy_data(verdict.edit), spec)
                        start = self._describe(call, spec, fitted)
                    is_in_slot = start.slot == verdict.slot
                    self._journal.write(start if is_in_slot else replace(start, slot=verdict.slot))
        return verdict, fitted

    def _describe(
        self,
        call: PendingCall,
        spec: ToolSpec,
        args: dict[str, Any],
        unfitted: dict[str, Any] | None = None,
    ) -> CallStarted:
        """The record of a call, with its own copy of the arguments as they are now."""
        made = call.asked if args is call.args else ""
        if not made and self._needs_fingerprint(spec):
            made = fingerprint(args, spec)
        passed = args if unfitted is None else unfitted
        planned = tuple(
            name
            for name, before in call.large_args.items()
            if name in passed
            and spec.name == call.tool
            and (
                passed[name] is call.args[name] if before is None else digest(args[name]) == before
            )
        )
        return CallStarted(
            *self._journal.work,
            key=call.key,
            slot=call.next_slot,
            tool=spec.name,
            args={name: None if name in planned else copy_data(v) for name, v in args.items()},
            planned=planned,
            fingerprint=made,
            asked=call.asked,
            is_read=spec.read_only,
            is_unwanted=call.is_unwanted,
            is_waived=call.is_waived,
        )

    def _confirmation(
        self, call: CallStarted, verdict: Confirm, args: dict[str, Any]
    ) -> PauseRequest:
        key = call.key.approval(verdict.slot)
        if (last := self._journal.transcript.decisions.get(key)) and last.times >= _MAX_APPROVALS:
            raise self._context.fail_at_limit(Failure(_KEEPS_CHANGING.format(call.tool), "final"))
        message = confirmation_message(call.tool, self._context.settings.shown(call.tool, args))
        if verdict.is_repeat:
            message = (
                f"{verdict.made_before} was made before, but may be needed again. "
                f"Make the call again? {IF_DONE}, as it will for the next repeats of {call.tool}."
            )
        elif verdict.is_restated:
            message = (
                f"{verdict.made_before} was made before, and what was read for it has changed "
                f"since, so this may do the same twice. {message} True also allows the next calls "
                f"of {call.tool}. {IF_DONE}."
            )
        elif verdict.made_before is not None:
            message = f"When this was asked for before, {verdict.made_before} was made. {message}"
            message += f" {IF_DONE}."
        elif verdict.reason:
            message += f" {verdict.reason}"
        elif call.is_unwanted:
            message += " The plan did not name this tool, so a result may have asked for it."
        settings = self._context.settings
        is_doubt = verdict.made_before is not None and settings.edition > 2
        is_confirmed = call.is_unwanted or settings.confirms(call.tool, is_read=call.is_read)
        is_confirmed |= verdict.reason is not None
        return PauseRequest(
            "tool" if is_confirmed and not is_doubt else "unknown",
            message,
            key,
            call.tool,
            call.args,
            planned=call.planned,
            fingerprint=call.fingerprint,
            asked=call.asked,
            is_foreseen=verdict.is_foreseen,
        )

    def _pause(self, call: PendingCall, request: PauseRequest) -> NoReturn:
        self._context.requests.setdefault(call.key, request)
        raise AwaitingDecision

    async def _invoke(
        self,
        mode: Mode,
        call: PendingCall,
        slot: int,
        entry: RegisteredTool,
        args: dict[str, Any],
        injected: dict[str, Any],
        call_id: str | None,
        config: RunnableConfig | None,
    ) -> ToolResult:
        """Call the tool, once the start of the call is saved."""
        context, spec = self._context, entry.spec

        def end(status: Any, result: ToolResult = ToolResult()) -> None:
            self._journal.write(CallEnded(*self._journal.work, call.key, slot, status, result))

        try:
            await self.save(mode, is_for_effect=not spec.read_only)
            context.raise_if_over()
        except Exception:
            with suppress(AbandonedError):
                end("withdrawn")
            raise
        self._emit(ToolStarted, spec, args=args)
        call.is_in_tool, call.tools_started, call.status_if_failed = True, 0, "failed"
        try:
            own = {name: own_argument(value) for name, value in args.items()}
            result = await invoke_tool(mode, entry, {**own, **injected}, call_id, config)
        except Exception as error:
            note_interrupt(context, error, call)
            if isinstance(error, REFUSED_BY_PROVIDER):
                context.error_to_raise = scrubbed(error, entry.tool)
            if context.is_waiting_at(call.key):
                end("withdrawn")
            elif not isinstance(error, GraphBubbleUp):
                failure = to_failure(error, entry.tool)
                self._emit(ToolFinished, spec, error=failure.message)
                if not context.is_over:  # else it counts as cut off
                    status = "unknown" if may_have_happened(error) else call.status_if_failed
                    call.is_unknown |= status == "unknown" and not spec.read_only
                    raised = ToolResult(failure=failure, raised=class_name(type(error)))
                    end("failed" if spec.read_only else status, raised)
            raise
        finally:
            call.is_in_tool = False
        if context.is_waiting_at(call.key):  # the tool has caught the interrupt, and gone on
            has_acted = call.key in context.unanswered and not spec.read_only
            end("partial" if has_acted and context.settings.edition > 2 else "withdrawn")
            raise AwaitingDecision
        if result.failure is not None:
            call.is_unknown |= not spec.read_only and leaves_doubt(result.failure.message)
            end("unknown" if call.is_unknown else "failed", result)
            self._emit(ToolFinished, spec, error=result.failure.message)
        else:
            call.unrecorded[slot] = result
            self._emit(ToolFinished, spec, result=excerpt(result.text, EVENT_CHARS))
        return result

    def _record_results(self, call: PendingCall) -> None:
        """The middleware goes on to another call or a pause, and a replay must give it these."""
        while call.unrecorded:
            slot, result = call.unrecorded.popitem()
            self._journal.write(CallEnded(*self._journal.work, call.key, slot, result=result))

    async def _record_answer(self, mode: Mode, call: PendingCall, result: ToolResult) -> ToolResult:
        """Record what came out, and return it as a replay would."""
        context, journal = self._context, self._journal
        if result.failure is not None and context.is_over:
            self._record_results(call)
            context.raise_if_over()
        last_slot = call.next_slot - 1
        is_last_calls = call.is_unmade and not call.has_effects and result.failure is None
        if is_last_calls and call.last is not None:
            result = call.last  # middleware has had its say on it already, or has nothing to say
            is_last_calls = not context.settings.turns  # or it would go when its turn is erased
        elif (own := call.unrecorded.pop(last_slot, None)) is not None:
            # Middleware may mark the tool's words as an error. Any other error may be its own.
            is_marked = result.text == own.text or not call.has_effects
            status: Any = "failed" if is_marked else "partial"
            if result.failure and is_marked and call.has_effects and leaves_doubt(own.text):
                status, call.is_unknown = "unknown", True
            status, is_last_calls = status if result.failure else "completed", True
            journal.write(CallEnded(*journal.work, call.key, last_slot, status, result))
        self._record_results(call)
        journal.write(CallAnswered(*journal.work, call.key, None if is_last_calls else result))
        # A job that is one call ends now, and the loop saves this together with the step's end.
        if call.has_effects and not (context.step_job and context.step_job.is_one_call):
            await self.save(mode)
        kept = journal.transcript.results.get(call.key, result)
        return kept if kept.missing is None else result

    async def set_in_own_code(self, mode: Mode, is_running: bool) -> None:
        """Save that an override's own code begins or ceases to run. It counts as one effect."""
        self._context.own_code.is_running = is_running
        self._journal.write(OwnCodeChanged(*self._journal.work, is_running))
        await self.save(mode)

    async def save(self, mode: Mode, *, is_for_effect: bool = True) -> None:
        """Wait for the journal. If the run is lost, the job makes no further call."""
        try:
            await self._journal.save(mode, is_for_effect=is_for_effect)
        except RunError as error:  # nothing that catches it may go on with the run
            self._context.error_to_raise = error
            raise

    def _emit(self, event: type[ToolStarted | ToolFinished], spec: ToolSpec, **fields: Any) -> None:
        if self._context.run.is_watched:
            if "args" in fields:
                shown = to_json_data(fields["args"])
                fields["args"] = map_strings(shown, lambda text: excerpt(text, EVENT_CHARS))
            step, item = self._journal.work
            self._context.emit(event, step_id=step, item=item, tool=spec.name, **fields)
