"""Noting what came of each call in a step that an override carries out, for `_agent/tries.py`."""

from dataclasses import replace
from typing import Any

from plan_and_execute._engine.call_ids import CallId
from plan_and_execute._engine.jobs import Failure, ToolResult, TriedCall
from plan_and_execute._engine.ledger import traits_of
from plan_and_execute._gate.noticing import surprise_in
from plan_and_execute._plan.arguments import fit_arguments
from plan_and_execute._plan.tools import ToolSpec
from plan_and_execute._plan.values.fingerprints import fingerprint
from plan_and_execute._plan.values.text import call_text, excerpt
from plan_and_execute._runtime.context import JobContext, PendingCall


def note_call(context: JobContext, call: PendingCall, result: ToolResult) -> None:
    spec, failure = context.settings.spec_of(call.tool), result.failure
    if spec.read_only and context.is_part and call.key.turn < 0:
        return  # code may read a great deal, and deals with the results itself
    args = edited(context, call.key, spec, call.args)
    tried = described(call.key, spec, args)
    is_unknown = call.is_unknown
    if tried.is_effect:
        came = f"failed: {failure.message}" if failure else f"gave: {result.text}"
        tried = replace(tried, line=f"{call_text(call.tool, args)} {excerpt(came, 500)}")
        stop = surprise_in(context, call.key, call.tool, args.values, result)
        kind = stop.surprise.kind if stop and stop.surprise else None
        is_unknown |= kind == "timeout"
        failure = stop if is_unknown and stop else None
        if not failure and (result.failure or kind == "error"):
            failure = Failure(tried.line)
    context.own_code.calls[call.key] = replace(tried, failure=failure, is_unknown=is_unknown)


def described(key: CallId, spec: ToolSpec, args: dict[str, Any]) -> TriedCall:
    traits = () if spec.read_only else tuple(traits_of(spec.name, args))
    return TriedCall(key, spec.name, fingerprint(args, spec), not spec.read_only, traits)


def edited(
    context: JobContext, key: CallId, spec: ToolSpec, args: dict[str, Any]
) -> dict[str, Any]:
    """The arguments of the call with this key, as a person has left them."""
    decision = context.journal.transcript.decisions.get(key.approval(0))
    return fit_arguments(decision.value, spec) if decision and decision.is_edit else args
