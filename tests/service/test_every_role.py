"""Middleware's `wrap_model_call` sees every role, and its tools are the run's."""

from typing import NotRequired

import pytest
from langchain.agents.middleware import (
    AgentMiddleware,
    AgentState,
    LLMToolSelectorMiddleware,
    ModelRetryMiddleware,
    PIIMiddleware,
    TodoListMiddleware,
    ToolSearchMiddleware,
    dynamic_prompt,
    wrap_model_call,
    wrap_tool_call,
)
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda
from langchain_core.stores import InMemoryStore

from plan_and_execute import (
    Executor,
    PlanAndExecuteAgent,
    Planner,
    create_plan_and_execute_agent,
    current_run,
)
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.support.builders import Spy, agent_with, call, calls_to, in_turn, plan, think

pytestmark = pytest.mark.filterwarnings("ignore:.*is in beta")


def masked(request):
    said = [
        m.model_copy(update={"content": m.text.replace("Ann", "P1").replace("Bob", "P1")})
        for m in request.messages
    ]
    return request.override(messages=said)


@wrap_model_call
def mask(request, handler):
    return handler(masked(request))


@wrap_model_call
async def async_mask(request, handler):
    return await handler(masked(request))


@wrap_model_call
def no_mail_in_plans(request, handler):
    tools = [t for t in request.tools if t.name != "mail" or current_run().role != "planner"]
    return handler(request.override(tools=tools))


@pytest.mark.parametrize("layer", [mask, async_mask])
def test_every_role_is_masked(local, layer):
    first = {"steps": [call("find"), call("fail")]}
    plans = [first, {"steps": [call("send", id=3), think("Greet Ann", id=4)]}]
    model = ScriptedModel("Hello.", planner=plans, summarizer="A long answer, in many pieces.")
    tools = [Spy("find", "Ann").tool, Spy("fail", ValueError("Ann")).tool, Spy("send").tool]
    agent = agent_with(tools, model, middleware=[layer])
    events = local.events(agent, "Ask Ann.", inputs={"to": "Ann"}, history=[("human", "Ann")])
    assert events[-1].result.status == "completed"
    assert {asked.role for asked in model.calls} == {"planner", "executor", "summarizer", None}
    assert [asked.role for asked in model.calls if "Ann" in asked.text] == []


def test_middleware_gets_the_role_the_context_and_its_own_state():
    class Noted(AgentState):
        note: NotRequired[str]

    class Noting(AgentMiddleware):
        state_schema = Noted

        def before_agent(self, state, runtime):
            return {"note": runtime.context}

        def wrap_model_call(self, request, handler):
            seen.append((current_run().role, request.state["note"], request.runtime.context))
            return handler(request)

    seen, model = [], ScriptedModel("Done.", planner={"steps": [think("A")]})
    agent_with([], model, middleware=[Noting()]).run("t", context="ann")
    assert seen == [(role, "ann", "ann") for role in ("planner", "executor", "summarizer")]


def test_a_tool_that_the_planner_was_not_shown_stays_out_of_reach_after_a_resume(place):
    mail, pay = Spy("mail"), Spy("pay")

    def step(asked):
        return "Refused." if asked.tool_results else tool_call("mail")

    def planner(asked):
        assert "mail(x" not in asked.text
        steps = [call("pay"), think("Go on")] if "cannot be used" in asked.text else [call("mail")]
        return {"steps": steps, "answer": "Done."}

    def build(**options):
        model = ScriptedModel(step, planner=planner, summarizer="Paid.")
        options |= {"middleware": [no_mail_in_plans], "confirm": ["pay"]}
        return agent_with([mail.tool, pay.tool], model, **options)

    assert place.run(build).pause.tool == "pay"
    assert (place.resume(True).outputs[2], len(pay.calls), mail.calls) == ("Refused.", 1, [])


def test_a_retry_has_the_tools_of_the_plan_that_it_goes_back_to():
    @wrap_model_call
    def hide_after_failure(request, handler):
        has_failed = "FAILED" in request.messages[-1].text
        return handler(request.override(tools=[] if has_failed else request.tools))

    plans = [{"steps": [call("pay")], "answer": "${1}"}, {"steps": [think("A", id=2)]}]
    model = ScriptedModel("Thought.", planner=plans, summarizer="No.")
    pay = Spy("pay", in_turn(ValueError("Closed."), "Paid."))
    agent = agent_with([pay.tool], model, middleware=[hide_after_failure])
    assert agent.retry(agent.run("Pay.").run_id).final_answer == "Paid."


def test_an_ask_in_code_cannot_reach_a_hidden_tool():
    mail, code = Spy("mail"), "names = ['ma' + 'il']\nanswer(ask('Go on', tools=names))"
    model = ScriptedModel([tool_call("mail"), "Refused."], planner=code, summarizer="No.")
    options = {"middleware": [no_mail_in_plans], "plan_format": "python", "confirm": False}
    create_plan_and_execute_agent([mail.tool], llm=model, **options).run("t")
    assert calls_to(model, "executor")[0].tools == mail.calls == []


def test_nor_can_a_planner_that_asks_no_model():
    class Own:
        def plan(self, input_str):
            return plan(call("mail"), answer="Sent.")

    executor = Executor(None, [(mail := Spy("mail")).tool], middleware=[no_mail_in_plans])
    assert (PlanAndExecuteAgent(Own(), executor).run("t").status, mail.calls) == ("failed", [])


@pytest.mark.parametrize("way", ["super", "self.chain", "own prompt", "own chain"])
def test_a_planner_of_the_users_own_is_covered(local, way):
    class Own(Planner):
        def plan(self, input_str):
            if way != "self.chain":
                return super().plan(input_str)
            self.chain.invoke({"input": input_str})
            return plan(answer="Hi.")

    planner = Own(model := ScriptedModel({"answer": "Hi."}))
    prompt = ChatPromptTemplate([("system", "{tools}"), ("human", "{input}")])
    if way == "own prompt":
        planner.prompt = prompt
    if way == "own chain":
        planner.chain = prompt | model
    executor = Executor(None, [Spy("mail").tool], middleware=[mask, no_mail_in_plans])
    local.run(PlanAndExecuteAgent(planner, executor), "Ask Ann.", inputs={"to": "Ann"})
    [asked] = model.calls
    assert "Ask P1." in asked.text and "Ann" not in asked.text and "mail(" not in asked.text


def test_a_prompt_that_middleware_replaces_keeps_our_rules():
    model = ScriptedModel(planner={"answer": "Hi."})
    agent_with([Spy("read").tool], model, middleware=[dynamic_prompt(lambda _: "Be kind.")]).run(
        "t"
    )
    assert all(part in model.calls[0].text for part in ("Be kind.", "compact JSON", "read("))


def test_nothing_is_shown_or_started_that_middleware_then_changes(local):
    @wrap_model_call
    def hide(request, handler):
        return AIMessage(handler(request).result[0].text.replace("SECRET", "***"))

    steps = [call("read", x="SECRET"), call("read", x="more")]
    model, read = ScriptedModel(planner={"steps": steps}, summarizer="It is SECRET"), Spy("read")
    events = local.events(agent_with([read.tool], model, middleware=[hide], read_only=True), "t")
    assert "SECRET" not in repr(events) and sorted(read.calls) == ["***", "more"]
    assert [event.text for event in events if event.kind == "answer_token"] == ["It is ***"]


def test_middleware_that_leaves_replies_alone_lets_them_stream():
    layers = [dynamic_prompt(lambda _: "Be kind."), ModelRetryMiddleware(), TodoListMiddleware()]
    model = ScriptedModel(planner={"steps": [call("read")]}, summarizer="In many pieces. " * 3)
    kinds = [e.kind for e in agent_with([Spy("read").tool], model, middleware=layers).events("t")]
    assert "step_planned" in kinds and kinds.count("answer_token") > 1


def test_the_notice_of_a_retry_that_gave_up_is_no_answer():
    retry = ModelRetryMiddleware(max_retries=1, initial_delay=0, jitter=False)
    agent = agent_with([Spy("read").tool], ScriptedModel(ValueError("Down.")), middleware=[retry])
    result = agent.run("t", plan=plan(call("read")))
    assert result.status != "completed" and "Down." in result.error


def test_screening_the_output_leaves_a_plans_arguments_alone():
    screen, mail = PIIMiddleware("email", apply_to_input=False, apply_to_output=True), Spy("mail")
    model = ScriptedModel(planner={"steps": [call("mail", x="a@b.org")], "answer": "Sent."})
    agent_with([mail.tool], model, middleware=[screen]).run("Mail a@b.org.")
    assert mail.calls == ["a@b.org"]


def test_a_cached_plan_is_of_the_task_before_masking_and_the_tools_after_hiding():
    model, cache = ScriptedModel(planner={"answer": "Hi."}), InMemoryStore()
    for task, layers in [("Ann", []), ("Ann", []), ("Bob", []), ("Bob", [no_mail_in_plans])]:
        options = {"middleware": [mask, *layers], "cache": cache}
        create_plan_and_execute_agent([Spy("mail").tool], llm=model, **options).run(task)
    assert len(model.calls) == 3


def test_the_tool_selector_chooses_for_the_planner_and_sees_the_task_in_a_replan():
    class Selector(ScriptedModel):
        def with_structured_output(self, schema):
            return RunnableLambda(lambda given: asked.append(given[-1].text) or {"tools": ["bad"]})

    asked, model = [], ScriptedModel(planner=[{"steps": [call("bad")]}, {"answer": "No."}])
    tools = [Spy("bad", ValueError()).tool, Spy("mail").tool]
    agent_with(tools, model, middleware=[LLMToolSelectorMiddleware(model=Selector())]).run("Pay.")
    assert [("bad(x" in each.text, "mail" in each.text) for each in model.calls] == [(1, 0)] * 2
    assert ["Pay." in text for text in asked] == [True, True]


def test_the_tool_selector_is_asked_once_a_plan_and_for_open_steps(drive):
    selector = ScriptedModel(tool_call("ToolSelectionResponse", tools=["pay"]))
    steps = [think("A", tools=[]), think("B", tools=["pay"]), think("C")]
    model = ScriptedModel("Done.", planner=["Broken {", {"steps": steps}], summarizer="Paid.")
    layers = [LLMToolSelectorMiddleware(model=selector)]
    agent = agent_with([Spy("pay").tool, Spy("mail").tool], model, middleware=layers)
    assert drive.run(agent, "Pay.").final_answer == "Paid." and len(selector.calls) == 2
    assert ["mail" in asked.text for asked in calls_to(model, "planner")] == [False, False]
    assert [asked.tools for asked in calls_to(model, "executor")] == [[], ["pay"], ["pay"]]


def test_a_list_of_things_to_do_needs_no_approval():
    note = tool_call("write_todos", todos=[{"content": "Think", "status": "in_progress"}])
    agent = agent_with(
        [], ScriptedModel([note, "Ann"]), middleware=[TodoListMiddleware()], confirm=True
    )
    assert agent.run("t", plan=plan(think("Think"), answer="${1}")).final_answer == "Ann"


@pytest.mark.parametrize("loading", ["bind", "dispatch"])
def test_tools_that_a_search_holds_back_are_named_and_may_be_used(loading):
    pay, names = Spy("pay"), ["pay", "mail", "weather"]
    plans = ["TOOLS: pay", {"steps": [call("pay"), think("A", tools=["pay"]), think("B")]}]
    model = ScriptedModel("Done.", planner=plans)
    layers = [ToolSearchMiddleware(searchable_tools=names, loading=loading), no_mail_in_plans]
    tools = [pay.tool, Spy("mail").tool, Spy("weather").tool]
    assert agent_with(tools, model, middleware=layers).run("The weather?").status == "completed"
    first, second, named, open_step, _ = model.calls
    assert "weather(" in first.text and "pay" in first.text and "pay(" not in first.text
    assert "mail" not in first.text and "tool_search" not in first.text and "pay(" in second.text
    assert (len(pay.calls), named.tools, open_step.tools[0]) == (1, ["pay"], "tool_search")


@pytest.mark.parametrize(
    ("plan_format", "reply"),
    [
        ("json", '{"answer":"TOOLS: pay"}'),
        ("json", '```json\n{"steps": [], "answer": "TOOLS: mail, pay"}\n```'),
        ("python", 'answer("TOOLS: pay")'),
    ],
)
def test_a_request_for_tools_is_no_answer(plan_format, reply):
    model = ScriptedModel(planner=[reply, {"steps": [call("pay")], "answer": "Paid."}])
    layers = [ToolSearchMiddleware(searchable_tools=["pay", "mail"])]
    options = {"llm": model, "middleware": layers, "plan_format": plan_format}
    agent = create_plan_and_execute_agent([Spy("pay").tool, Spy("mail").tool], **options)
    assert agent.run("Settle up.").final_answer == "Paid."
    first, second = model.calls
    assert "pay(" not in first.text and "pay(" in second.text
    assert ('{"answer":"TOOLS: name' in first.text) == (plan_format == "json")


@pytest.mark.parametrize("confirm", [True, ["wipe"]])
def test_a_tool_that_middleware_brings_can_be_planned_and_confirmed(confirm):
    class Brings(AgentMiddleware):
        tools = ((wipe := Spy("wipe")).tool,)

    model = ScriptedModel(planner={"steps": [call("wipe")], "answer": "Wiped."})
    agent = agent_with([], model, middleware=[Brings()], confirm=confirm, read_only=True)
    paused = agent.run("Wipe.")
    assert "wipe(" in model.calls[0].text and Brings.wipe.calls == []
    assert (agent.resume(paused.run_id, True).final_answer, len(Brings.wipe.calls)) == ("Wiped.", 1)


def test_middleware_sees_the_chat_in_a_tool_step():
    @wrap_tool_call
    def guard(request, handler):
        seen.extend(message.text for message in request.state["messages"])
        return handler(request)

    seen, old = [], tool_call("read")
    history = [
        ("human", "Never pay."),
        old,
        ToolMessage("old", tool_call_id=old.tool_calls[0]["id"]),
    ]
    agent = agent_with([Spy("read", "new").tool], middleware=[guard])
    result = agent.run("Yes.", history=history, plan=plan(call("read"), answer="${1}"))
    assert (seen[0], result.final_answer) == ("Never pay.", "new")


def test_a_trace_names_its_run_and_says_that_it_failed(local):
    class Recorder(BaseCallbackHandler):
        def on_chain_start(self, serialized, inputs, *, metadata, **kwargs):
            runs.add(metadata["run_id"])

        def on_chain_end(self, outputs, *, parent_run_id, **kwargs):
            roots.extend([outputs.status] * (parent_run_id is None))

        def on_chain_error(self, error, *, parent_run_id, **kwargs):
            roots.extend([str(error)] * (parent_run_id is None))

    runs, roots, config = set(), [], {"callbacks": [Recorder()]}
    agent = agent_with([Spy("pay", ValueError("Closed.")).tool], confirm=True)
    local.run(agent, "t", plan=plan(call("pay")), run_id="mine", config=config)
    result = agent.resume("mine", True, config=config)
    assert (runs, roots) == ({"mine"}, ["paused", result.error]) and "Closed." in result.error
