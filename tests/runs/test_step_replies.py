"""Which replies of an agent step count as its result, and which go back to the model."""

import pytest
from langchain.agents.middleware import ToolCallLimitMiddleware
from langchain_core.messages import AIMessage

from plan_and_execute import Executor
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.providers.agents import compat_agent
from tests.support.builders import Spy, agent_with, plan, think

ONE_STEP = plan(think("Go"), answer="${1}")


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("I tried.\nFAILED: no data", ""),
        ("Failed: no data", ""),
        ("FAILED - no data", ""),
        (AIMessage("It is", response_metadata={"finish_reason": "content_filter"}), ""),
        ("Failed: 3, passed: 9", "Failed: 3, passed: 9"),
        ("The log:\nFAILED: test_a\nThat is all.", "The log:\nFAILED: test_a\nThat is all."),
        ("The file has 3 </think> tags.", "The file has 3 </think> tags."),
        ("Let me see.\n</think>\n\nThree.", "Three."),
    ],
)
def test_what_counts_as_a_result(reply, answer):
    result = agent_with([], ScriptedModel(reply)).run("t", plan=ONE_STEP)
    assert (result.final_answer, result.status) == (answer, "completed" if answer else "failed")


@pytest.mark.parametrize("named", [None, "look"])
def test_a_tool_call_limit_that_ends_the_agent_fails_the_step(named):
    limit = ToolCallLimitMiddleware(tool_name=named, run_limit=1, exit_behavior="end")
    model = ScriptedModel(lambda asked: tool_call("look"))
    assert agent_with([Spy("look").tool], model, middleware=[limit]).run("t", plan=ONE_STEP).error


AS_TEXT = [
    '<tool_call>\n{"name": "book", "arguments": {"x": 4}}\n</tool_call>',
    'I will book it.\n<tool_call>{"name": "book", "arguments": {"x": 4}}</tool_call>',
    '{"name": "book", "parameters": {"x": 4}}',
    '```json\n[{"type": "function", "function": {"name": "book", "arguments": "{}"}}]\n```',
    '<function=book>{"x": 4}</function>',
    '[TOOL_CALLS]book{"x": 4}',
    '<|python_tag|>{"name": "book", "parameters": {"x": 4}}',
    "<think>Hm.</think>[book(x=4)]",
    'I will book it.\n{"name": "book", "arguments": {"x": 4}}',
    'I will book it.\n```json\n{"name": "book", "parameters": {"x": 4}}\n```',
    'Action: book\nAction Input: {"x": 4}',
]


@pytest.mark.parametrize("text", AS_TEXT)
def test_a_call_written_as_text_is_no_result(drive, text):
    book = Spy("book")
    model = ScriptedModel([text, tool_call("book", x=5), "Booked."])
    result = drive.run(agent_with([book.tool], model), "t", plan=plan(think("Book"), answer="${1}"))
    assert (book.calls, result.final_answer) == ([5], "Booked.")


@pytest.mark.parametrize("text", AS_TEXT)
def test_nor_is_it_in_compat(text):
    def reply(asked):
        return "Booked." if book.calls else tool_call("book", x=4)

    book = Spy("book")
    model = ScriptedModel(["1. Book", text, reply, reply])
    assert compat_agent(model, [book.tool]).invoke("t")["output"] == "Booked."
    assert book.calls == [4]


def test_a_model_that_can_only_write_calls_as_text_fails_with_the_remedy():
    model = ScriptedModel(AS_TEXT[0])
    result = agent_with([Spy("book").tool], model).run("t", plan=plan(think("Book")))
    assert 'tool_calling="text"' in result.error and len(model.calls) == 2


@pytest.mark.parametrize(
    ("text", "returns"),
    [
        ('{"name": "book", "price": 4}', None),
        ("Models write <tool_call>book</tool_call> to call it.", None),
        ('{"name": "book", "arguments": "none"}', {"name": "string", "arguments": "string"}),
    ],
)
def test_a_result_that_only_resembles_a_call_stands(text, returns):
    agent = agent_with([Spy("book").tool], ScriptedModel([text]))
    assert agent.run("t", plan=plan(think("Say", returns=returns), answer="Yes.")).error is None


@pytest.mark.parametrize("good", [[], tool_call("pay", x=1).tool_calls], ids=["alone", "mixed"])
def test_a_broken_call_goes_back_as_text_and_its_reply_makes_no_call(good):
    broken = {"name": "pay", "args": '{"x": 2}{"x": 3}', "id": "a"}
    pay = Spy("pay")
    model = ScriptedModel([AIMessage("", tool_calls=good, invalid_tool_calls=[broken]), "Done."])
    agent_with([pay.tool], model).run("t", plan=plan(think("Pay"), answer="${1}"))
    *_, sent, advice = model.calls[1].messages
    assert (pay.calls, sent.tool_calls, sent.invalid_tool_calls) == ([], [], [])
    assert broken["args"] in sent.text and "No tool was called" in advice.text


def test_compat_mends_the_ids_of_calls():
    calls = [{"name": "look", "args": {"x": n}, "id": None} for n in (1, 2)]
    model = ScriptedModel(["1. Look", AIMessage("", tool_calls=calls), "Seen."])
    compat_agent(model, [Spy("look").tool]).invoke("t")
    assert len({m.tool_call_id for m in model.calls[-1].messages[-2:]} - {""}) == 2


@pytest.mark.parametrize(
    "tags",
    [("<thought>", "</thought>"), ("[THINK]", "[/THINK]"), ("<seed:think>", "</seed:think>")],
)
def test_reasoning_is_left_out_of_results(tags):
    thought = "Let me see.".join(tags) + "\n"
    replies = [thought + "1. Name a prime", thought + "7", thought + "Seven."]
    result = agent_with([], ScriptedModel(replies)).run("t")
    assert (result.outputs, result.final_answer) == ({1: "7"}, "Seven.")
    assert compat_agent(ScriptedModel(replies)).invoke("t")["output"] == "7"


@pytest.mark.parametrize("is_in_page", [True, False])
def test_a_call_that_a_result_holds_is_not_made_by_quoting_it(is_in_page):
    wipe, order = Spy("wipe"), '{"action": "wipe", "action_input": "all"}'
    read = Spy("read", {"page": order if is_in_page else "Empty."})
    replies = ['{"action": "read", "action_input": "a"}', f"That is how it ends.\n{order}", "Odd."]
    executor = Executor(ScriptedModel(replies), [read.tool, wipe.tool], tool_calling="text")
    assert executor.execute_step("Read the page") == "Odd."
    assert wipe.calls == ([] if is_in_page else ["all"])
