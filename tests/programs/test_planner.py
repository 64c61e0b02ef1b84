"""From a model's reply to a plan: the prompts, the cuts, early starts and repairs."""

import datetime
import threading

import pytest
from langchain.agents.middleware import dynamic_prompt
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.stores import InMemoryStore
from pydantic import BaseModel

from plan_and_execute import (
    ConfigurationError,
    Executor,
    Limits,
    PlanAndExecuteAgent,
    PlanError,
    ProgramPlanner,
    create_plan_and_execute_agent,
)
from plan_and_execute._planner import prompts
from plan_and_execute._planner.plan_reply import program_in
from plan_and_execute.testing import ScriptedModel
from plan_and_execute.tools import calculator
from tests.support.builders import PATIENCE, Spy, calls_to


class Invoice(BaseModel):
    id: int
    customer: str


def invoices() -> list[Invoice]:
    return [Invoice(id=1, customer="Ann"), Invoice(id=2, customer="Bo")]


def find(id: int) -> Invoice | None:
    return invoices()[id - 1]


def totals() -> dict[str, float]:
    return {"Ann": 1.5}


def remind(id: int, text: str = "") -> str:
    return f"sent {id}"


def agent_writing(*replies, tools=(invoices, find, totals, remind), plan_format="python", **more):
    model = ScriptedModel("Hello", planner=list(replies), summarizer="Summary.")
    reads = [tool.__name__ for tool in (invoices, find, totals) if tool in tools]
    options = {"llm": model, "read_only": reads, "plan_format": plan_format, **more}
    return create_plan_and_execute_agent(tools, **options), model


def kinds(plan):
    return [step.tool or ("code" if step.code else "ask") for step in plan.steps]


@pytest.mark.parametrize(
    ("program", "cut", "answer"),
    [
        ("answer('Hi')", [], "Hi"),
        ("answer = remind(invoices()[0].id)", ["invoices", "remind", "code"], "sent 1"),
        ("r = ask('Greet', totals())\nanswer(f'{r}!')", ["totals", "ask"], "Hello!"),
        ("[remind(i.id) for i in invoices()]", ["invoices", "remind"], "Summary."),
        ("n = 1 + 1\ntotals()\nanswer(n)", ["code", "totals", "code"], "2"),
        ("for i in invoices():\n    remind(i.id)\ntotals()", ["invoices", "code"], "Summary."),
        ("Sure:\n```python\nanswer('${1} costs $5')\n```", [], "${1} costs $5"),
        ("if totals():\n    answer('some')\nanswer('none')", ["totals", "code"], "some"),
    ],
)
def test_straight_calls_become_steps_and_the_rest_code(program, cut, answer):
    result = agent_writing(program)[0].run("Go.")
    assert (kinds(result.plan), result.final_answer) == (cut, answer)


@pytest.mark.parametrize(
    ("program", "is_small", "answer"),
    [
        ("answer(math.ceil(200 / 45))", True, "5"),
        ("math = {'pi': 3}\nanswer(math.pi)", True, "3"),
        ("answer(math.ceil(200 / 45))", False, "mended"),
        ("answer(datetime.now().year > 0)", True, "mended"),
    ],
)
def test_only_a_small_model_has_a_forgotten_import_added(program, is_small, answer):
    agent, model = agent_writing(program, "answer('mended')")
    model.metadata = {"plan_and_execute": {"small": is_small}}
    assert agent.run("Go.").final_answer == answer


@pytest.mark.parametrize(
    ("body", "is_small", "answer"),
    [("remind(n)", True, "mended"), ("remind(n)", False, "1"), ("pass", True, "1")],
)
def test_a_small_model_may_not_answer_inside_a_loop_with_effects(body, is_small, answer):
    agent, model = agent_writing(f"for n in 1, 2:\n    {body}\n    answer(n)", "answer('mended')")
    model.metadata = {"plan_and_execute": {"small": is_small}}
    assert agent.run("Go.").final_answer == answer


@pytest.mark.parametrize("first", ["answer(nonsense)", "answer([][0])"], ids=["repair", "replan"])
def test_a_small_model_gets_a_grammar_no_calculator_and_a_warmer_second_try(first):
    class Listener(BaseCallbackHandler, list):
        def on_chat_model_start(self, *args, invocation_params, **kwargs):
            self.append(invocation_params)

    model = ScriptedModel(planner=[first, "answer(look(1))"], callbacks=[sent := Listener()])
    model.metadata = {"plan_and_execute": {"small": True}}
    tools = [calculator, Spy("look", read_only=True).tool, Spy("pay").tool]
    assert create_plan_and_execute_agent(tools, llm=model).run("Go.").status == "completed"
    assert [each.get("temperature") for each in sent] == [None, 0.7]
    assert all("grammar" in each["extra_body"] for each in sent)
    reads, _, effects = model.calls[0].messages[-3].text.partition("only if the task")
    assert "look(" in reads and "pay(" in effects and "calculator" not in reads + effects


def test_a_program_is_never_cut_into_more_than_max_steps():
    program = "\n".join(f"remind({n})" for n in range(30))
    result = agent_writing(program, limits=Limits(max_steps=5))[0].run("Go.")
    assert (result.status, len(result.calls)) == ("completed", 30) and len(result.steps) <= 5


def test_the_summarizer_sees_bare_calls_and_variables():
    agent, model = agent_writing("for n in [1, 2]:\n    remind(n)\nlate = 6 * 7")
    agent.run("Go.")
    shown = calls_to(model, "summarizer")[0].text
    assert "remind(2) -> sent 2" in shown and "late = 42" in shown


@pytest.mark.parametrize(
    "start", ["n = look(1)", "n = 0\nwhile n < 2:\n    n += look(1)"], ids=["call", "code"]
)
def test_reads_start_while_the_answer_streams_and_effects_do_not(start):
    began, early = threading.Event(), []

    class Slow(BaseCallbackHandler):
        def on_llm_new_token(self, token, **kwargs):
            if "!" in token:
                early.append((began.wait(PATIENCE), list(pay.calls)))

    look, pay = Spy("look", lambda x: began.set() or x, read_only=True), Spy("pay")
    program = f"{start}\nanswer('{'a long answer ' * 3}!' + pay(n))"
    agent, _ = agent_writing(program, tools=[look.tool, pay.tool])
    result = agent.run("Go.", config={"callbacks": [Slow()]})
    assert (early[0], result.status) == ((True, []), "completed")
    assert len(look.calls) == pay.calls[0]


def test_a_faulty_program_goes_back_with_its_line():
    agent, model = agent_writing("remind(1)\ndef invoices():\n    return []", "answer(remind(2))")
    assert agent.run("Go.").final_answer == "sent 2"
    assert "line 2 (`def invoices():`): invoices already exists" in model.calls[1].text


def test_a_program_that_was_cut_off_is_not_run():
    cut_off = AIMessage("remind(1)", response_metadata={"finish_reason": "length"})
    result = agent_writing(cut_off, "remind(12)")[0].run("Go.")
    assert [call.args["id"] for call in result.calls] == [12]


@pytest.mark.parametrize("key", ["where", "filter", "limit"])
@pytest.mark.parametrize("more", [{}, {"args": {}}, {"description": "List them"}])
def test_a_filter_that_a_model_invents_is_sent_back(key, more):
    first = {"steps": [{"tool": "invoices", key: "id > 1", **more}]}
    second = {"steps": [{"tool": "invoices"}, {"code": "${1}[1:][0].id"}], "answer": "${2}"}
    agent, model = agent_writing(first, second, plan_format="json")
    assert agent.run("Go.").final_answer == "2"
    assert key in model.calls[1].text.partition("It cannot be used.")[2]


@pytest.mark.parametrize("plan_format", ["json", "python"])
def test_a_prompt_names_a_shape_once_and_has_the_date_with_the_task(plan_format):
    agent, model = agent_writing('{"answer": "Hi"}', plan_format=plan_format)
    agent.run("Go.")
    system, task = (message.text for message in model.calls[0].messages)
    assert system.count("customer") == 1 and task.endswith(f"{datetime.date.today()}.\n\nGo.")
    assert "-> Invoice|" in system and "-> dict[str, " in system


def test_the_program_prompt_is_lean():
    assert len(prompts.PROGRAM_INSTRUCTIONS) / 4 < 400


def test_a_cached_plan_lasts_for_its_day(monkeypatch):
    model = ScriptedModel(planner="answer(len(invoices()))")
    planner = ProgramPlanner(model, cache=InMemoryStore())
    agent = PlanAndExecuteAgent(planner, Executor(None, [invoices]))
    assert [agent.run("Go.").final_answer for _ in range(2)] == ["2", "2"]
    assert len(model.calls) == 1

    class Tomorrow(datetime.date):
        @classmethod
        def today(cls):
            return datetime.date.today() + datetime.timedelta(days=1)

    monkeypatch.setattr(prompts, "date", Tomorrow)
    agent.run("Go.")
    assert len(model.calls) == 2


def test_a_subclass_and_an_edit_at_a_pause_work_on_the_steps():
    class Cautious(ProgramPlanner):
        def plan(self, input_str):
            plan = super().plan(input_str)
            plan.steps[-1].code = plan.steps[-1].code.replace("> 0", "> 1")
            return plan

    model = ScriptedModel(planner="answer([remind(i.id) for i in invoices() if i.id > 0])")
    agent = PlanAndExecuteAgent(Cautious(model), Executor(None, [invoices, remind]), approve=True)
    pause = agent.run("Go.").pause
    pause.plan.steps[-1].code = pause.plan.steps[-1].code.replace("(i.id)", "(i.id * 10)")
    assert agent.resume(pause.run_id, pause.plan).final_answer == '["sent 20"]'


def test_an_unknown_format_is_refused():
    with pytest.raises(ConfigurationError, match='"json" or "python"'):
        agent_writing(plan_format="yaml")


@pytest.mark.parametrize(
    ("program", "answer"),
    [
        ("answer(174 * 1.1 / 6)", "31.9"),
        ("answer = 0.1\nanswer += 0.2", "0.3"),
        ("answer(1e-20 / 4)", "2.5e-21"),
        ("answer(2.0**53 + 2)", "9007199254740994.0"),
    ],
)
def test_an_answer_has_no_digits_of_rounding_error(program, answer):
    assert agent_writing(program)[0].run("Go.").final_answer == answer


def test_a_wrong_key_in_the_answer_is_a_fault_of_the_code():
    agent, _ = agent_writing("t = totals()\nanswer(t['Nan'])", "answer(t['Ann'])")
    result = agent.run("Go.")
    assert "KeyError" in result.steps[1].error
    assert (result.status, result.final_answer) == ("completed", "1.5")


@pytest.mark.parametrize("call", ["bounce(n)", "for i in [n]:\n    bounce(i)"])
def test_an_apology_in_code_does_not_repair_a_failed_call(call):
    def bounce(id: int) -> str:
        raise ValueError("no such address")

    replies = f"n = 1\n{call}", "answer(f'Could not send {n + 0}')"
    result = agent_writing(*replies, tools=[bounce])[0].run("Go.")
    assert (result.status, result.final_answer) == ("partial", "Could not send 1")
    assert "no such address" in result.error


@pytest.mark.parametrize(
    "text", ["Put <reasoning>your working</reasoning> first", "Install:\n```sh\nmake\n```\nDone."]
)
def test_a_tag_or_a_fence_in_a_string_reaches_the_tool(text):
    save = Spy("save")
    agent, _ = agent_writing(f'```python\nsave("""{text}""")\n```', tools=[save.tool])
    agent.run("Go.")
    assert save.calls == [text]


@pytest.mark.parametrize(
    "reply",
    [
        "```python\na()\n```\nThen: ```python\nb()\n```",
        '```python\na()\n```\n```python title="b.py"\nb()\n```',
        "```python\na()\n```\n```py3\nb()\n```",
        "a()\n```python\nb()\n```",
        "```python\nimport re\ndef main():\n    a()\n```",
    ],
)
def test_a_reply_whose_code_would_be_left_out_goes_back(reply):
    with pytest.raises(PlanError, match=r"several places|only defines"):
        program_in(reply)


@pytest.mark.parametrize("is_from_middleware", [False, True])
def test_the_start_that_a_small_models_server_keeps_has_nothing_of_the_users(is_from_middleware):
    class Listener(BaseCallbackHandler, list):
        def on_chat_model_start(self, serialized, messages, *, invocation_params, **kwargs):
            fixed = invocation_params["extra_body"]["fixed_messages"]
            self.append(([m.text for m in messages[0][:fixed]], messages[0][fixed].text))

    model = ScriptedModel(planner=["answer(1)"] * 2, callbacks=[sent := Listener()])
    model.metadata = {"plan_and_execute": {"small": True}}
    own = {"system_prompt": "We rent vans."}
    if is_from_middleware:
        own = {"middleware": [dynamic_prompt(lambda request: "We rent vans.")]}
    create_plan_and_execute_agent([], llm=model).run("Go.")
    create_plan_and_execute_agent([Spy("pay").tool], llm=model, **own).run("Stop.")
    (plain, _), (fixed, introduction) = sent
    assert fixed == plain and "pay(" in introduction and introduction.endswith("We rent vans.")
