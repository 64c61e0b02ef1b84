"""LangChain's guarding middleware holds for a whole run, in every role."""

import json
import re

import pytest
from langchain.agents.middleware import (
    ModelCallLimitMiddleware,
    ModelFallbackMiddleware,
    PIIMiddleware,
    ToolCallLimitMiddleware,
    before_model,
)
from langchain_core.messages import AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from pydantic import BaseModel

from plan_and_execute import Executor, PlanAndExecuteAgent, Planner, create_plan_and_execute_agent
from plan_and_execute._plan.values.text import excerpt
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.support.builders import Spy, agent_with, call, plan, think

ADDRESS = "bob@example.com"


def tokens_of(events):
    return [event.text for event in events if event.kind == "answer_token"]


@pytest.mark.parametrize("plan_format", ["json", "python"])
def test_no_model_is_shown_an_address_from_anywhere(local, plan_format):
    plans = [{"steps": [call("fail")]}, {"steps": [call("find"), think("Draft")]}] * 2
    model = ScriptedModel("Drafted.", planner=plans)
    fail = Spy("fail", ValueError(f"No {ADDRESS}"), read_only=True)
    tools = [fail.tool, Spy("find", ADDRESS).tool]
    agent = create_plan_and_execute_agent(
        tools, llm=model, middleware=[PIIMiddleware("email")], plan_format=plan_format
    )
    given = {"inputs": {"to": ADDRESS}, "history": [("human", ADDRESS), ("ai", "Yes?")]}
    first = local.run(agent, f"Write to {ADDRESS}", **given)
    assert local.run(agent, "Again.", after=first).status == "completed"
    assert {asked.role for asked in model.calls} == {"planner", "executor", "summarizer", None}
    assert [asked.role for asked in model.calls if ADDRESS in asked.text] == []


@pytest.mark.parametrize("on_results", [False, True])
@pytest.mark.parametrize("written", [lambda data: data, repr, lambda d: {"in": json.dumps(d)}])
@pytest.mark.parametrize(
    ("kind", "value"), [("credit_card", "4111 1111 1111 1111"), ("ip", "10.1.2.3")]
)
def test_nor_a_value_that_follows_an_escape(kind, value, written, on_results):
    find = Spy("find", written({"text": f"all\n{value}\t{value}\x00{value}"}))
    steps = [call("find"), think("Read ${1}"), {"code": "x = find('b')"}, {"replan": True}]
    model = ScriptedModel("Read.", planner=[{"steps": steps}, {"steps": [think("Go", id=5)]}])
    layers = [PIIMiddleware(kind, apply_to_tool_results=on_results)]
    assert agent_with([find.tool], model, middleware=layers).run("t").status == "completed"
    assert [asked.role for asked in model.calls if value in asked.text] == []
    assert all("[REDACTED_" in asked.text for asked in model.calls[1:3])


def test_a_redacted_record_is_still_a_record():
    find = Spy("find", {"text": f"all\n{ADDRESS}\n{ADDRESS}"})
    layers = [PIIMiddleware("email", apply_to_tool_results=True)]
    result = agent_with([find.tool], middleware=layers).run("t", plan=plan(call("find")))
    assert result.outputs[1] == {"text": "all\n[REDACTED_EMAIL]\n[REDACTED_EMAIL]"}


def test_a_backslash_that_is_no_escape_hides_nothing():
    model = ScriptedModel(planner={"answer": "Hi."})
    layers = [PIIMiddleware("user", detector=r"tom\d+")]
    agent_with([], model, middleware=layers).run(r"Who is CORP\tom12?")
    assert r"CORP\[REDACTED_USER]?" in model.calls[0].text


@pytest.mark.parametrize("value", [ADDRESS, "4111 1111 1111 1111", "+1 (555) 123-4567", "::ff:1"])
@pytest.mark.parametrize("between", [" and ", ",", "\\n", "和"])
def test_no_cut_leaves_a_part_of_a_value(value, between):
    for limit in range(2, 200):
        short = excerpt((between + value) * 60, limit)
        rest = re.sub(r" \[\.\.\..*\] |…", "", short).replace(value, "")
        assert len(short) <= limit and set(rest) <= set(between)


@pytest.mark.parametrize("shift", range(0, 30, 6))
def test_nor_of_a_line_in_a_long_result(shift):
    rows = "x" * shift + "".join(f"\nDr Ann Lee{n} lives here" for n in range(9000))
    model = ScriptedModel(planner={"steps": [call("find")]}, summarizer="Many.")
    layers = [PIIMiddleware("name", detector=r"Dr \w+ \w+")]
    agent_with([Spy("find", rows).tool], model, middleware=layers).run("t")
    told = model.calls[-1].text
    assert "truncated" in told and "Ann" not in told and "Lee" not in told


def test_nor_is_a_planner_that_calls_its_model_itself():
    class Own(Planner):
        def plan(self, input_str):
            return plan(answer=self.chain.invoke({"input": input_str}).text)

    model = ScriptedModel("Hello.")
    executor = Executor(model, [], middleware=[PIIMiddleware("email")])
    PlanAndExecuteAgent(Own(model), executor).run(ADDRESS, history=[("human", ADDRESS)])
    assert model.calls[0].text.count("[REDACTED_EMAIL]") == 2


def test_nor_is_an_executor_that_does():
    class Own(Executor):
        def execute_step(self, step_description, context=""):
            return self.llm.invoke(f"{step_description} {context}").text

    executor = Own(model := ScriptedModel("Hello."), [], middleware=[PIIMiddleware("email")])
    PlanAndExecuteAgent(None, executor).run(ADDRESS, plan=plan(think(ADDRESS), answer="${1}"))
    assert model.calls[0].text.count("[REDACTED_EMAIL]") == 2


@pytest.mark.parametrize("strategy", ["redact", "block"])
@pytest.mark.parametrize("task", ["Find it.", ADDRESS])
def test_an_earlier_turn_shows_no_address_and_blocks_no_later_one(strategy, task):
    model = ScriptedModel(planner={"answer": "Hello."})
    screen = PIIMiddleware("email", strategy=strategy)
    agent = agent_with([Spy("find", ADDRESS).tool], model, middleware=[screen])
    given = None if task == ADDRESS else plan(call("find"), answer="${1}")
    agent.run(task, thread_id="t", plan=given, inputs={"to": ADDRESS})
    assert agent.run("Greet me.", thread_id="t").final_answer == "Hello."
    assert all(ADDRESS not in asked.text for asked in model.calls)


@pytest.mark.parametrize("strategy", ["redact", "block"])
def test_a_chats_reply_screens_the_error_that_it_tells_of(strategy):
    model = ScriptedModel(planner={"steps": [call("fail")]}, summarizer="Sorry.")
    screen = PIIMiddleware("email", strategy=strategy, apply_to_input=False, apply_to_output=True)
    agent = agent_with([Spy("fail", ValueError(ADDRESS)).tool], model, middleware=[screen])
    [reply] = agent.invoke({"messages": [("human", "Go.")]})["messages"]
    assert "not completed" in reply.text and ADDRESS not in reply.text


def test_a_blocked_task_reaches_no_model():
    model = ScriptedModel("Hello.")
    result = agent_with([], model, middleware=[PIIMiddleware("email", strategy="block")]).run(
        ADDRESS
    )
    assert (result.status, model.calls) == ("failed", []) and ADDRESS not in result.error


@pytest.mark.parametrize("answer", ["It is ${1}", None])
def test_the_answer_is_screened_whoever_wrote_it(place, answer):
    def build(**options):
        model = ScriptedModel(summarizer=f"It is {ADDRESS}")
        screen = PIIMiddleware("email", apply_to_output=True)
        return agent_with([Spy("find", ADDRESS).tool], model, middleware=[screen], **options)

    result = place.run(build, plan=plan(call("find"), answer=answer))
    assert result.final_answer == place.get_run().final_answer == "It is [REDACTED_EMAIL]"
    assert result.usage.model_calls == (answer is None)
    assert tokens_of(build().events("t", plan=result.plan)) == [result.final_answer]


def test_so_is_a_structured_answer_and_one_that_no_model_is_there_for():
    class Contact(BaseModel):
        email: str

    screen, find = [PIIMiddleware("email", apply_to_output=True)], Spy("find", ADDRESS).tool
    model = ScriptedModel(summarizer={"email": ADDRESS})
    agent = agent_with([find], model, middleware=screen, response_format=Contact)
    result = agent.run("t", plan=plan(call("find"), answer="${1}"))
    assert result.final_answer == result.structured_response.email == "[REDACTED_EMAIL]"
    bare = PlanAndExecuteAgent(None, Executor(None, [find], middleware=screen))
    assert bare.run("t", plan=plan(call("find"))).final_answer == "[REDACTED_EMAIL]"


WAYS_TO_SEND = {
    "steps": [call("send", x=n) for n in range(4)],
    "items": [call("send", for_each=[0, 1, 2, 3], x="${item}")],
    "code": [{"code": "[send(n) for n in range(4)]"}],
    "model": [call("send", x=0), think("Send the rest")],
}


@pytest.mark.parametrize("way", WAYS_TO_SEND)
@pytest.mark.parametrize("confirm", [None, True])
def test_a_tool_call_limit_holds_across_steps_and_pauses(place, way, confirm):
    send = Spy("send")

    def next_call(asked):
        made = len(asked.tool_results)
        return tool_call("send", x=made + 1) if made < 2 else "Stopped."

    def build(**options):
        limit = [ToolCallLimitMiddleware(tool_name="send", run_limit=2)]
        model = ScriptedModel(next_call, summarizer="Two.")
        return agent_with([send.tool], model, middleware=limit, confirm=confirm, **options)

    result = place.run(build, plan=plan(*WAYS_TO_SEND[way], answer="Done."))
    while result.pause:
        result = place.resume(True)
    assert send.calls == [0, 1]
    assert way == "model" or "Tool call limit reached" in result.error


@pytest.mark.parametrize(("behaviour", "replans"), [("continue", 1), ("end", 0), ("error", 0)])
def test_a_limit_on_all_tools_counts_reads_and_may_end_the_run(local, behaviour, replans):
    read = Spy("read", read_only=True)
    plans = [{"steps": [call("read", for_each=[*range(9)], x="${item}")]}, {"answer": "No more."}]
    model = ScriptedModel(planner=plans, summarizer="Some.")
    limit = ToolCallLimitMiddleware(run_limit=3, exit_behavior=behaviour)
    result = local.run(agent_with([read.tool], model, middleware=[limit]))
    assert (len(read.calls), result.usage.by_role["planner"].model_calls) == (3, 1 + replans)


def test_a_look_ahead_makes_no_read_that_a_limit_counts():
    read, send = Spy("read", read_only=True), Spy("send")
    limit = ToolCallLimitMiddleware(tool_name="read", run_limit=2)
    agent = agent_with([read.tool, send.tool], middleware=[limit], confirm=["send"])
    agent.run("t", plan=plan({"code": "[send(read(n)) for n in range(5)]"}))
    assert read.calls == [0]


@pytest.mark.parametrize("store", [None, "runs.db"])
def test_thread_limits_count_all_the_turns_of_one_thread(store):
    send = Spy("send")
    model = ScriptedModel(planner={"steps": [call("send")], "answer": "Sent."}, summarizer="No.")
    limits = [ToolCallLimitMiddleware(thread_limit=2), ModelCallLimitMiddleware(thread_limit=3)]
    agent = agent_with([send.tool], model, middleware=limits, store=store, replan="never")
    ends = [agent.run("Send.", thread_id=name) for name in "aaaab"]
    assert [end.status == "completed" for end in ends] == [True, True, False, False, True]
    assert (len(send.calls), [end.usage.model_calls for end in ends]) == (3, [1, 1, 1, 0, 1])


def test_a_model_call_limit_counts_every_role(drive):
    model = ScriptedModel("Thought.", planner={"steps": [think("A"), think("B")]})
    agent = agent_with([], model, middleware=[ModelCallLimitMiddleware(run_limit=3)])
    assert drive.run(agent, "t").status == "partial"
    assert [asked.role for asked in model.calls] == ["planner", "executor", "executor"]


def test_every_role_falls_back(local):
    spare = ScriptedModel("Done.", planner={"steps": [think("A")]})
    layers = [ModelFallbackMiddleware(ScriptedModel(ValueError("Down too.")), spare)]
    agent = agent_with([], ScriptedModel(ValueError("Down.")), middleware=layers)
    assert local.events(agent)[-1].result.final_answer == "Done."
    assert [asked.role for asked in spare.calls] == ["planner", "executor", "summarizer"]


def test_a_fallback_starts_the_answer_afresh():
    class BreaksOff(ScriptedModel):
        def _stream(self, *args, **kwargs):
            yield ChatGenerationChunk(message=AIMessageChunk("Half"))
            raise ValueError("Down.")

    layers = [ModelFallbackMiddleware(ScriptedModel("Whole."))]
    agent = agent_with([Spy("read").tool], BreaksOff("unused"), middleware=layers)
    events = list(agent.events("t", plan=plan(call("read"))))
    again = [event.kind for event in events].index("retrying")
    assert (tokens_of(events[:again]), "".join(tokens_of(events[again:]))) == (["Half"], "Whole.")


def test_a_users_own_middleware_sees_only_steps():
    seen = []
    model = ScriptedModel("Done.", planner={"steps": [think("A")]})
    own = before_model(lambda state, runtime: seen.append(state["messages"][-1].text))
    agent_with([], model, middleware=[own]).run("t")
    assert [text.endswith("Your step: A") for text in seen] == [True]
