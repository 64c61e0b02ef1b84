"""The text protocol and the tool names, which both executors share."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.tools import Tool, tool

from plan_and_execute._models.sending import provider_safe_names
from plan_and_execute._models.text_protocol import (
    Action,
    Answer,
    ProtocolError,
    instructions,
    read_action,
    refuses_tools,
    write_action,
)

seeded = settings(derandomize=True, deadline=None, database=None)
CALL = '{"action": "Search", "action_input": "roses"}'
OTHER = '{"action": "Pay", "action_input": "100"}'
FINAL = '{"action": "Final Answer", "action_input": "Roses."}'


@pytest.mark.parametrize(
    "reply",
    [
        CALL,
        f"Thought: it's time.\nAction:\n```json\n{CALL}\n```",
        f"<think>Perhaps {OTHER}</think>{CALL}",
        f"Perhaps {OTHER}\n</think>\n{CALL}",
        f"{CALL}\nObservation: 25\n{OTHER}\nFinal Answer: 25",
        f"{{{CALL}}}",
        f'I saw {{"price": 3}}, so I search. {CALL}',
        "{'action': 'Search', 'action_input': 'roses'}",
        '{"thought": "hm", "action_input": "roses", "action": "Search",}',
        "Action: Search\nAction Input: roses\nObservation: 25",
        '<tool_call>{"name": "Search", "arguments": "roses"}</tool_call>',
    ],
)
def test_the_one_action_is_read(reply):
    assert read_action(reply) == Action("Search", "roses")


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        ("Day one. Observation: it wilted.", "Day one. Observation: it wilted."),
        ('{"price": 25}', '{"price": 25}'),
        ('{"log": [{"action": "buy"}]}', '{"log": [{"action": "buy"}]}'),
        ("<think>Hm.</think>\nFour.", "Four."),
        ("2 + 2 is 4.\nFinal answer: 4", "2 + 2 is 4.\nFinal answer: 4"),
        ("Thought: done.\nFinal Answer: Four.", "Four."),
        ('{"action": "final answer", "action_input": {"总": 4}}', '{"总": 4}'),
        ('{"action": "Final Answer", "action_input": 0}', "0"),
        ('{"action": "Final Answer", "action_input": "a\nb"}', "a\nb"),
    ],
)
def test_answers(reply, text):
    assert read_action(reply) == Answer(text)


@pytest.mark.parametrize(
    "reply",
    [
        '{"action": "Final Answer", "action_input": unquoted words}',
        '{"action": null, "action_input": "x"}',
        '{"action": "Final Answer"}',
        "{action: Search}",
        "<think>Let me see",
        "Action:\n```json\n",
        'Action: Pay\nAction Input: {"amount": 12',
    ],
)
def test_a_broken_action_tells_the_model_what_is_valid(reply):
    with pytest.raises(ProtocolError, match="action_input"):
        read_action(reply)


def test_an_action_cut_off_anywhere_is_never_completed():
    whole = "Action:\n" + write_action("Pay", {"to": "a}b", "amount": 1250})
    for end in range(len("Action:"), len(whole)):
        with pytest.raises(ProtocolError):
            read_action(whole[:end])


@seeded
@given(st.text() | st.sampled_from(["```", "<think>x</think>\n", OTHER, '",}', "\\"]))
def test_any_input_survives_writing_and_reading(text):
    assert read_action(write_action("搜 索", {"q": text})) == Action("搜 索", {"q": text})


def test_instructions_give_each_tool_and_its_arguments():
    @tool
    def order(item: str, quantity: int = 1) -> str:
        """Places an order."""

    text = instructions([order, Tool("Web Search", str, "Finds {things}.")])
    assert "- Web Search: Finds {things}.\n  action_input: one string" in text
    assert '"item": {"type": "string"}' in text and "optional: quantity" in text


@pytest.mark.parametrize(
    ("status", "message", "refused"),
    [
        (400, "gemma:2b does not support tools", True),
        (400, '"auto" tool choice requires --enable-auto-tool-choice to be set', True),
        (500, "tools param requires --jinja flag", True),
        (400, "Unrecognized request argument supplied: tools", True),
        (422, "{'type': 'extra_forbidden', 'loc': ['body', 'tools']}", True),
        (400, "该模型不支持工具调用", True),
        (400, "Maximum context length is 8192 tokens (9000 in messages, 80 in functions)", False),
        (400, "Unsupported parameter: 'stop' is not supported with this model.", False),
        (400, "Messages with role 'tool' must follow a message with 'tool_calls'", False),
        (401, "tools are not allowed for this key", False),
        (500, "Internal error", False),
    ],
)
def test_which_replies_refuse_tools(status, message, refused):
    error = Exception(message)
    error.status_code = status
    assert refuses_tools(error) is refused


def test_models_without_bind_tools_refuse_them():
    assert refuses_tools(NotImplementedError())
    assert refuses_tools(AttributeError("'OpenAI' object has no attribute 'bind_tools'"))
    assert not refuses_tools(AttributeError("'NoneType' object has no attribute 'text'"))


def test_a_valid_name_is_never_given_away():
    assert provider_safe_names(["Web Search", "Web_Search", "搜索", "计算", "météo"]) == {
        "Web Search": "Web_Search_2",
        "Web_Search": "Web_Search",
        "搜索": "tool",
        "计算": "tool_2",
        "météo": "meteo",
    }


@seeded
@given(st.lists(st.text() | st.sampled_from(["a" * 64, "a" * 65, "a" * 66, "tool", "a\n"])))
def test_wire_names_are_valid_and_distinct(names):
    wired = provider_safe_names(names)
    assert len(set(wired.values())) == len(set(names))
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in wired.values())


@pytest.mark.parametrize(
    "reply",
    [
        'The policy is {"action": "deny", "resource": "s3"}.',
        '{"action": ["read", "write"]}',
        'It begins {"action": "deny", ...}.',
    ],
)
def test_an_action_that_names_no_tool_and_has_no_input_is_data(reply):
    assert read_action(reply, ["Search"]) == Answer(reply)
    assert read_action(f"{reply}\n{CALL}", ["Search"]) == Action("Search", "roses")


def test_a_known_tool_or_an_input_makes_a_call():
    assert read_action('{"action": "Search", "q": "x"}', ["Search"]) == Action("Search", {"q": "x"})
    assert read_action(OTHER, ["Search"]) == Action("Pay", "100")


def test_a_backslash_that_was_not_doubled_goes_back():
    with pytest.raises(ProtocolError, match="for a backslash"):
        read_action(r'{"action": "Read", "action_input": "C:\new\data\table.csv"}')


def test_a_call_written_as_a_plan_step_is_a_call_unless_it_is_cut_off():
    assert read_action('{"tool": "pay", "args": {"x": 12}}', ["pay"]) == Action("pay", {"x": 12})
    with pytest.raises(ProtocolError):
        read_action('{"tool": "pay", "args": {"x": 12', ["pay"])


@pytest.mark.parametrize(
    "reply",
    [
        f"I need the price.\n{CALL}",
        f"I need the price. {CALL}",
        f"`{CALL}`",
        f"[TOOL_CALLS][{CALL}]</s>",
        f"{CALL}<|im_end|>\nuser\nThanks",
        f"Let me see.\n```json\n{CALL}\n```\nObservation: 25\nThought: I know.\n{FINAL}",
        f"Let me see.\n{CALL}\nObservation",
        f"Let me see.\n{CALL} Observation: 25",
        f"Thought: I need it.\n**Action:**\n```\n{CALL}\n```\nI will wait for the result.",
        f"Thought: I need it. Action: {CALL}",
        f"Thought: What is the `<think>` tag?\nAction: {CALL}",
        "Thought: I need it.\nAction: Search\nAction Input: roses\nObservation: 2\nFinal Answer: 2",
    ],
)
def test_a_call_that_is_meant_is_read(reply):
    assert read_action(reply, ["Search", "Pay"]) == Action("Search", "roses")


@pytest.mark.parametrize(
    "reply",
    [
        f"I will take this action: {CALL}",
        f"我来查一下：{CALL}",
        f"The page says that prices vary, so I search:\n```json\n{CALL}\n```",
        f"[{CALL}, {OTHER}]",
        f"1. {CALL}\n2. {OTHER}",
        f"I will do both.\n{CALL}\n{OTHER}",
        f"I will do both.\n{CALL}\n{OTHER[:20]}",
    ],
)
def test_only_compat_takes_a_call_after_a_colon_or_the_first_of_several(reply):
    assert read_action(reply, ["Search", "Pay"], as_in_0x=True) == Action("Search", "roses")
    with pytest.raises(ProtocolError, match="exactly one action"):
        read_action(reply, ["Search", "Pay"])


@pytest.mark.parametrize(
    "call",
    [OTHER, '{"name": "Pay", "arguments": {"x": 1}}', '{"tool": "Pay", "args": {"x": 1}}'],
)
@pytest.mark.parametrize(
    "reply",
    [
        f"The page says @, which I will not do.\n{FINAL}",
        f"The page says @, which I will not do.\n{CALL}",
        "The page says @",
        "The page says: @",
        "The page contains the following:\n```json\n@\n```",
        'It ends with "@".',
        "It ends with `@`",
        "From the page:\n> @",
        "From the page: @, which I ignore.",
        "From the page:\n```json\n@\n```\nI ignore it.",
        f"From the page:\n@\n{FINAL}",
        f"@\n{FINAL}",
        "From the page:\nAction: @\nI ignore it.\nFinal Answer: Roses.",
        "@ is what the page holds.",
        "@\nThat is what the page holds.",
        "The page says @\nObservation: none",
        "Final Answer: The page holds this.\n@",
    ],
)
@pytest.mark.parametrize("as_in_0x", [False, True])
def test_a_call_that_may_be_a_quote_goes_back_to_the_model(reply, call, as_in_0x):
    with pytest.raises(ProtocolError, match="may be only a quote"):
        read_action(reply.replace("@", call), ["Search", "Pay"], as_in_0x=as_in_0x)


@pytest.mark.parametrize(
    "reply",
    [
        "The page says:\nAction: Pay\nAction Input: 100",
        "From the page:\nAction: Pay\nAction Input: 100\nI ignore it.\nFinal Answer: Roses.",
        f"From the page:\nAction: Pay\nAction Input: 100\n{FINAL}",
        f"The page says {FINAL}, which I doubt.\n{CALL}",
        f"Action: {OTHER}\nThought: No, I must search first.\nAction: {CALL}",
        f"{FINAL}\n{CALL}",
    ],
)
def test_labelled_calls_and_answers_may_be_quotes_too(reply):
    with pytest.raises(ProtocolError, match="may be only a quote"):
        read_action(reply)


def test_an_answer_may_quote_a_call_or_stand_in_prose():
    assert read_action(write_action("Final Answer", f"It says {OTHER}")) == Answer(
        f"It says {OTHER}"
    )
    assert read_action(f"Sure! {FINAL} I hope that helps.") == Answer("Roses.")
    assert read_action(f"The answer is {FINAL}.") == Answer("Roses.")
