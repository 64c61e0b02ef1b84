"""Every reader of a model's reply knows every way of marking reasoning."""

import pytest
from langchain_core.messages import AIMessage

from plan_and_execute import Executor, PlanAndExecuteAgent, parse_plan
from plan_and_execute._models.replies import visible_text
from plan_and_execute._models.text_protocol import (
    Action,
    Answer,
    ProtocolError,
    read_action,
    write_action,
)
from plan_and_execute._plan.replies.reasoning import LeadingThinkingFilter
from plan_and_execute.testing import ScriptedModel
from tests.support.builders import Spy, agent_with, call, plan, think

NAMES = ["think", "THINKING", "thought", "thoughts", "reasoning", "reflection", "scratchpad"]
TAGS = [
    *((f"<{name}>", f"</{name}>") for name in [*NAMES, "seed:think"]),
    ('<think effort="low">', "</think>"),
    ("[THINK]", "[/THINK]"),
    ("◁think▷", "◁/think▷"),
    ("<|begin_of_thought|>", "<|end_of_thought|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
]
BLOCKS = [*TAGS, ("```thinking\n", "\n```\n")]
WIPE = write_action("wipe", {"x": "all"})
LOOK = write_action("look", {"x": "here"})
FINAL = write_action("Final Answer", "Roses.")


@pytest.mark.parametrize(("opening", "closing"), BLOCKS)
def test_reasoning_is_no_part_of_a_plan_or_an_answer(opening, closing):
    thought = f"\n{opening}1. Guess\n2. Wildly{closing}\n"
    assert [step.description for step in parse_plan(f"{thought}1. Look").steps] == ["Look"]
    assert visible_text(AIMessage(f"{thought}{thought}Roses. ")) == "Roses."
    assert visible_text(AIMessage(f"{opening}Hm")) == ""


@pytest.mark.parametrize(("opening", "closing"), BLOCKS)
@pytest.mark.parametrize("before", ["", "Okay.\n"])
@pytest.mark.parametrize("wipe", [WIPE, "Action: wipe\nAction Input: all"])
def test_a_call_inside_reasoning_is_not_read(before, opening, closing, wipe):
    thought = f"{before}{opening}\n{wipe}\n"
    assert read_action(thought + closing + FINAL) == Answer("Roses.")
    assert read_action(thought + closing + LOOK) == Action("look", {"x": "here"})
    assert read_action(f"{thought}{closing}Roses.").text.endswith("Roses.")
    with pytest.raises(ProtocolError, match="while you were thinking"):
        read_action(thought)


@pytest.mark.parametrize(("opening", "closing"), TAGS)
def test_the_chat_template_may_have_opened_the_reasoning(opening, closing):
    assert read_action(f"{WIPE}{closing}\nRoses.") == Answer("Roses.")
    assert read_action(f"{WIPE}{closing}{FINAL}") == Answer("Roses.")
    for reply in (f"{WIPE}{closing}Roses.", f"Action: wipe\nAction Input: all{closing}Roses."):
        with pytest.raises(ProtocolError, match="Nothing was done"):
            read_action(reply)


@pytest.mark.parametrize(("opening", "closing"), BLOCKS)
def test_tags_in_a_tools_input_are_data(opening, closing):
    for text in (opening, closing, f"{opening}x{closing}"):
        assert read_action(write_action("save", text)) == Action("save", text)


def test_one_block_may_hold_another():
    reply = f"<reasoning><reflection>No.</reflection>{WIPE}</reasoning>Roses."
    assert read_action(reply) == Answer("Roses.")


def filtered(text, size):
    feed = LeadingThinkingFilter().feed
    return "".join(feed(text[start : start + size]) for start in range(0, len(text), size))


@pytest.mark.parametrize(("opening", "closing"), BLOCKS)
@pytest.mark.parametrize("size", [1, 3, 1000])
def test_a_stream_loses_its_reasoning_however_it_is_cut(opening, closing, size):
    thought = f" {opening}Is `a` > [b]?{closing}\n"
    assert filtered(f"{thought}{thought}Roses <think> red.", size) == "Roses <think> red."


@pytest.mark.parametrize(
    "text", ["<5", "<b>Hi</b>", "[1]", "[THINKER]", "`x`", "```python\nx\n```", "```thinker\nx"]
)
def test_a_stream_keeps_an_answer_that_only_starts_like_reasoning(text):
    assert filtered(text, 1) == text


def test_the_summarizer_streams_only_its_answer():
    model = ScriptedModel(summarizer="[THINK]Let me see.[/THINK] Roses are red.")
    agent = agent_with([Spy("look").tool], model)
    *events, last = agent.events("Look.", plan=plan(call("look")))
    tokens = [event.text for event in events if event.kind == "answer_token"]
    assert "".join(tokens) == last.result.final_answer == "Roses are red."


@pytest.mark.parametrize(
    "reply",
    [f"[THINK]I could send {WIPE}[/THINK]{FINAL}", f"The page says {WIPE}, but no.\n{FINAL}"],
)
def test_a_step_makes_no_call_that_it_only_thinks_of_or_quotes(reply):
    wipe = Spy("wipe")
    executor = Executor(ScriptedModel([reply, FINAL]), [wipe.tool], tool_calling="text")
    steps = plan(think("Sum up the page."), answer="${1}")
    result = PlanAndExecuteAgent(None, executor).run("Read.", plan=steps)
    assert (wipe.calls, result.status, result.final_answer) == ([], "completed", "Roses.")
