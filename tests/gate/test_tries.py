"""An override that tries again, recovers, or asks a model of its own."""

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import PIIMiddleware, wrap_model_call, wrap_tool_call
from langchain_core.language_models import FakeListLLM
from langchain_core.messages import AIMessage
from langchain_core.prompts import ChatPromptTemplate, PromptTemplate
from pydantic import BaseModel

from plan_and_execute import (
    ConfigurationError,
    Done,
    Executor,
    Limits,
    PlanAndExecuteAgent,
    Planner,
    Summarizer,
)
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.gate.builders import ask, broken, do, plan, raising, tool

THINK = plan(ask(1, "Go"), answer="${1}")
ADDRESS = "ann@example.com"


def overriding(method, model, tools=(), middleware=(), planner=None, **options):
    """`method` gets the executor, and `super()` with the step's own text as its default."""

    class Own(Executor):
        def execute_step(self, step_description, context=""):
            stock = super().execute_step
            return method(self, lambda text=step_description: stock(text, context))

    executor = Own(model, tools, middleware=middleware)
    return lambda **kept: PlanAndExecuteAgent(planner, executor, **options, **kept)


def twice(_, stock):
    stock()
    return stock("Try harder")


def recovering(_, stock):
    try:
        stock()
    finally:
        return Done({"n": 4})  # noqa: B012


def script(*tries):
    """Each try calls these tools in turn. All but the last then fail."""
    replies = [[*(tool_call(name, x=1) for name in names), "FAILED: hard"] for names in tries]
    return ScriptedModel([reply for each in replies for reply in each][:-1] + ["ok"] * 2)


def logging(log, *names):
    return [tool(name, lambda x, name=name: log.append(name) or "done") for name in names]


def test_a_second_try_is_told_of_an_effect_and_reuses_it(place):
    made, model = [], script("a", "ab")
    result = place.run(overriding(twice, model, logging(made, *"ab")), plan=THINK)
    assert (result.final_answer, made) == ("ok", ["a", "b"])
    assert "a(x=1) gave: done" in model.calls[2].text


def test_a_repeat_after_a_new_effect_is_put_to_a_person(place):
    made = []
    paused = place.run(overriding(twice, script("a", "ba"), logging(made, *"ab")), plan=THINK)
    assert (paused.pause.kind, paused.pause.tool, made) == ("unknown", "a", ["a", "b"])
    assert (place.resume(Done()).final_answer, made) == ("ok", ["a", "b"])


def test_a_reuse_that_the_first_try_may_have_undone_is_put_to_a_person(place):
    made = []
    paused = place.run(overriding(twice, script("ab", "ac"), logging(made, *"abc")), plan=THINK)
    assert ("may have undone" in paused.pause.message, made) == (True, ["a", "b"])
    assert (place.resume(Done()).final_answer, made) == ("ok", ["a", "b", "c"])


def test_another_step_makes_its_own_call(place):
    def method(executor, stock):
        return stock("Try harder") if (reply := stock()).startswith("Error:") else reply

    made = []
    build = overriding(method, script("a", ""), logging(made, "a"))
    assert place.run(build, plan=plan(ask(1, "Go"), do(2, "a", 1))).status == "completed"
    assert made == ["a", "a"]


@pytest.mark.parametrize("step", [do(1, "pay", 5), {"id": 1, "code": "pay(5)"}])
def test_another_instruction_goes_to_the_model(place, step):
    tried, model = [], ScriptedModel([tool_call("post", x=5), "posted"])
    tools = [tool("pay", raising(ValueError("declined")), tried), tool("post")]
    place.run(overriding(twice, model, tools, confirm=["post"]), plan=plan(step, answer="${1}"))
    value = 5 if "tool" in step else "posted"  # a tool step's value is always a tool's
    assert (place.resume(True).outputs, tried) == ({1: value}, [5])
    assert all(words in model.calls[0].text for words in ("Try harder", "pay(x=5) failed"))


@pytest.mark.parametrize("step", [do(1, "pay", 5), ask(1, "Pay")], ids=["tool", "agent"])
def test_no_other_way_is_tried_after_an_unknown_outcome(step):
    def reply(call):
        if "Try harder" in call.text:
            return "posted" if call.tool_results else tool_call("post", x=5)
        return "FAILED: slow" if call.tool_results else tool_call("pay", x=5)

    posted = []
    tools = [tool("pay", raising(TimeoutError())), tool("post", log=posted)]
    result = overriding(twice, ScriptedModel(reply), tools)().run("Go.", plan=plan(step))
    assert ("may still be running" in result.error, posted) == (True, [])


def test_the_same_request_does_not_repeat_a_call_that_worked():
    paid = []
    agent = overriding(lambda _, stock: stock() and stock(), None, [tool("pay", log=paid)])()
    assert (agent.run("Go.", plan=plan(do(1, "pay", 5), answer="${1}")).outputs, paid) == (
        {1: 5},
        [5],
    )


def test_a_loop_of_tries_ends():
    def insisting(_, stock):
        while stock().startswith("Error"):
            pass

    paid = []
    tools = [tool("pay", lambda x: "Error: declined", paid), broken(read_only=True)]
    agent = overriding(insisting, None, tools)()
    assert "max_step_calls" in agent.run("Go.", plan=plan(do(1, "broken", 5))).error
    assert (agent.run("Go.", plan=plan(do(1, "pay", 5))).pause.kind, paid) == ("unknown", [5])


@pytest.mark.parametrize(
    "step",
    [
        do(1, "broken", 1),
        do(1, "odd", 1),
        {"id": 1, "code": "1 / 0"},
        ask(1, "Give up"),
        ask(1, "Break"),
        ask(1, "Call"),
        {**ask(1, "Ramble"), "returns": {"n": "number"}},
    ],
    ids=lambda step: step.get("tool") or step.get("description") or "code",
)
def test_done_recovers(step):
    replies = {"Give up": "FAILED: no", "Break": ValueError(), "Ramble": "Several."}
    model = ScriptedModel(steps=replies | {"Call": [tool_call("broken", x=1), "It broke."]})
    agent = overriding(recovering, model, [broken(), tool("odd", lambda x: "Error: no")])()
    result = agent.run("Go.", plan=plan(step, answer="${1.n}"))
    assert (result.error, result.outputs) == (None, {1: {"n": 4}})


@pytest.mark.parametrize(
    ("pay", "options", "status"),
    [
        (str, {"confirm": True}, "paused"),
        (str, {"confirm": True, "on_pause": lambda pause: False}, "failed"),
        (str, {"limits": Limits(max_model_calls=1)}, "failed"),
        (raising(TimeoutError()), {}, "failed"),
    ],
    ids=["pause", "refusal", "limit", "unknown"],
)
def test_what_done_does_not_clear(pay, options, status):
    model = ScriptedModel([tool_call("pay", x=5), "Paid."])
    agent = overriding(recovering, model, [tool("pay", pay)], **options)()
    assert agent.run("Go.", plan=THINK).status == status


def test_a_replan_reuses_a_tool_step_that_was_recovered():
    def method(_, stock):
        is_declined = "declined" in (reply := stock())
        return Done(by_post.append(5) or "posted") if is_declined else reply

    by_post, tools = [], [tool("pay", raising(ValueError("declined"))), broken(), tool("tell")]
    plans = [plan(do(1, "pay", 5), do(2, "broken", 1)), plan(do(3, "pay", 5), do(4, "tell", 1))]
    agent = overriding(method, None, tools, planner=Planner(ScriptedModel(planner=plans)))()
    assert (agent.run("Go.").outputs[3], by_post) == ("posted", [5])


def test_a_reply_that_lacks_its_fields_is_an_error_to_the_override():
    def method(_, stock):
        assert stock().startswith("Error:")
        return Executor(ScriptedModel('{"n": 4}')).execute_step("Count")

    given = plan({**ask(1, "Count"), "returns": {"n": "number"}})
    agent = overriding(method, ScriptedModel("Several."))()
    assert agent.run("Go.", plan=given).outputs == {1: {"n": 4}}


def test_another_executor_knows_which_tools_the_run_only_reads():
    def look(x: int) -> int:
        """Looks."""
        return x

    class Routing(Executor):
        def execute_step(self, step_description, context=""):
            other = Executor(ScriptedModel([tool_call("look", x=1), "seen"]), [look])
            return other.execute_step(step_description, context)

    agent = PlanAndExecuteAgent(None, Routing(None, [look], read_only=True), confirm=True)
    assert agent.run("Go.", plan=THINK).final_answer == "seen"


@pytest.mark.parametrize("step", [do(1, "pay", 5), {"id": 1, "code": "pay(5)"}, ask(1, "Pay")])
def test_another_executors_calls_pass_the_runs_middleware(step):
    seen, model = [], ScriptedModel([tool_call("pay", x=5), "ok"])

    @wrap_tool_call
    async def watch(request, handler):
        seen.append(request.tool_call["name"])
        return await handler(request)

    def method(executor, _):
        return Executor(model, executor.tools).run_plan(plan(step))

    assert (
        overriding(method, None, [tool("pay")], [watch])().run("Go.", plan=THINK).outputs[1] == "ok"
    )
    assert seen == ["pay"]


def test_its_own_model_serves_in_a_graph_of_its_own():
    def method(executor, _):
        graph = create_agent(executor.llm, executor.tools)
        return graph.invoke({"messages": [ADDRESS]})["messages"][-1].text

    model = ScriptedModel([tool_call("look", x=1), "seen"])
    agent = overriding(method, model, [tool("look", read_only=True)], [PIIMiddleware("email")])()
    assert agent.run("Go.", plan=THINK).final_answer == "seen"
    assert [(call.tools, ADDRESS in call.text) for call in model.calls] == [(["look"], False)] * 2


def test_its_own_model_is_not_asked_again_after_a_pause(place):
    def method(executor, stock):
        amounts = [executor.llm.invoke("How much?").text for _ in range(2)]
        return stock(f"Pay {amounts}")

    model = ScriptedModel(["5", "6", tool_call("pay", x=11), lambda call: call.messages[1].text])
    place.run(overriding(method, model, [tool("pay")], confirm=True), plan=THINK)
    result = place.resume(True)
    assert (result.final_answer.endswith("['5', '6']"), result.usage.model_calls) == (True, 4)


def test_a_retry_asks_again_what_no_call_rests_on(place):
    model, tools = ScriptedModel(["FAILED: not yet", "fine"]), [tool("look", read_only=True)]
    build = overriding(lambda executor, _: executor.llm.invoke("Well?").text, model, tools)
    assert "not yet" in place.run(build, plan=THINK).error
    assert place.retry().final_answer == "fine"


class Verdict(BaseModel):
    ok: bool


@pytest.mark.parametrize(
    "use",
    [
        lambda llm: llm.invoke(ADDRESS).text,
        lambda llm: "".join(piece.text for piece in llm.stream([("human", ADDRESS)])),
        lambda llm: llm.batch([ADDRESS])[0].text,
        lambda llm: (
            (ChatPromptTemplate.from_template(ADDRESS) | llm.bind(stop=["."])).invoke({}).text
        ),
        lambda llm: llm.with_structured_output(Verdict).invoke(ADDRESS).ok and "yes",
        lambda llm: (
            llm.with_structured_output(Verdict, include_raw=True).invoke(ADDRESS)["raw"].text
        ),
        lambda llm: Planner(llm).llm.invoke(ADDRESS).text,
    ],
)
@pytest.mark.parametrize("role", ["planner", "executor", "summarizer"])
def test_self_llm_passes_the_middleware(use, role):
    seen = []

    @wrap_model_call
    def watch(request, handler):
        seen.append(request.messages[-1].text)
        return handler(request)

    class Own(Planner, Summarizer):
        def __init__(self):
            self.llm = model

        def plan(self, input_str):
            return plan(answer=use(self.llm))

        def summarize(self, input_str, results):
            return use(self.llm)

    reply = tool_call("Verdict", ok=True).model_copy(update={"content": "yes"})
    model, layers = ScriptedModel(reply), [PIIMiddleware("email"), watch]
    parts = {"planner": Own()} if role == "planner" else {"summarizer": Own()}
    agent = overriding(lambda own, _: use(own.llm), model, middleware=layers, **parts)()
    given = {"executor": THINK, "summarizer": plan(ask(1, "Go"), answer=None)}.get(role)
    assert agent.run("Go.", plan=given).final_answer == "yes"
    assert seen == [call.text for call in model.calls] and {*seen} == {"[REDACTED_EMAIL]"}
    assert agent.executor.llm is model


def reviewed_by(use, model):
    class Critic(Planner):
        def review(self, input_str, result):
            use(self.llm)

    executor = Executor(model, middleware=[PIIMiddleware("email")])
    return PlanAndExecuteAgent(Critic(model), executor).run("Go.", plan=plan())


@pytest.mark.parametrize("role", ["planner", "executor"])
@pytest.mark.parametrize(
    "use",
    [
        lambda llm: llm.invoke([("system", ADDRESS), ("human", "Well?")]),
        lambda llm: llm.invoke([AIMessage(ADDRESS), "Well?"]),
        lambda llm: llm.invoke([tool_call("look", x=[ADDRESS]), "Well?"]),
        lambda llm: Summarizer(llm).summarize("Go.", ADDRESS),
        lambda llm: Executor(llm).execute_step("Go.", ADDRESS),
    ],
    ids=["system", "ai", "call", "summarizer", "executor"],
)
def test_personal_data_is_masked_in_any_message_and_through_any_part(role, use):
    model = ScriptedModel("ok")
    if role == "planner":
        reviewed_by(use, model)
    else:
        build = overriding(lambda own, _: str(use(own.llm)), model, [], [PIIMiddleware("email")])
        build().run("Go.", plan=THINK)
    sent = str(model.calls[0].messages)
    assert ("[REDACTED_EMAIL]" in sent, ADDRESS in sent) == (True, False)


def test_a_method_that_would_go_round_the_middleware_is_refused():
    with pytest.raises(ConfigurationError, match="Use invoke"):
        reviewed_by(lambda llm: llm.generate([[AIMessage(ADDRESS)]]), ScriptedModel("ok"))


def test_a_completion_model_is_sent_text_and_gives_text():
    class Echo(FakeListLLM):
        def _call(self, prompt, *args, **kwargs):
            return prompt

    def method(executor, _):
        return (PromptTemplate.from_template("Say {x}") | executor.llm).invoke({"x": "hi"}) + "!"

    assert overriding(method, Echo(responses=[]))().run("Go.", plan=THINK).outputs == {1: "Say hi!"}


def test_a_model_that_goes_round_the_middleware_is_refused_what_it_would_mask():
    other = ScriptedModel("ok")

    def run(prompt):
        build = overriding(lambda *_: other.invoke(prompt).text, None, [], [PIIMiddleware("email")])
        return build().run("Go.", plan=THINK)

    with pytest.raises(ConfigurationError, match=r"self\.llm"):
        run(ADDRESS)
    assert other.calls == []
    assert run("Hello.").final_answer == "ok"
