"""The race with its clock all but stopped. Nothing here depends on how long anything takes."""

from collections import deque
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from langchain_core.messages import AIMessage

from benchmarks.race import model
from benchmarks.race.__main__ import NO_WAITING, main
from benchmarks.race.entries import PACKAGES, RACERS
from benchmarks.race.model import Reply, SimulatedModel, UnfairRaceError
from benchmarks.race.racers import Ours, ToolLoop
from benchmarks.race.repeating import REQUESTS, ROUTINES, WithRoutines, race_repeats
from benchmarks.race.track import Lane
from benchmarks.race.workloads import WORKLOADS, exchange, single, step, wide, written_out


def test_everyone_finishes_every_workload(tmp_path, capsys):
    for name in PACKAGES:
        pytest.importorskip(name)

    main(["--scale", str(NO_WAITING), "--chart", str(tmp_path / "chart.svg")])

    printed = capsys.readouterr().out
    assert all(f"| {name} |" in printed for name in RACERS)
    assert "| programs | 1 | 1 | 2 | 2 | 2 | 2 | 2 | 1 | 1 | 1 |" in printed
    assert "| JSON plans | 1 | 1 | 2 | 2 | 2 | 2 | 2 | 1 | 1 | 1 |" in printed
    assert "| create_agent | 3 | 6 | 2 | 3 | 4 | 3 | 2 | 3 | 4 | 6 |" in printed
    labels = set(ElementTree.parse(tmp_path / "chart.svg").getroot().itertext())
    assert {workload.name for workload in WORKLOADS} <= labels


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda steps: steps[1:], r"Missing: \['exchange_rate.*USD.*Extra: \[\]"),
        (lambda steps: [*steps, steps[1]], r"Missing: \[\]. Extra: \['exchange_rate.*EUR"),
        (lambda steps: [*steps[:2], step("calculator", expression="1")], "Missing.*7.25.*Extra"),
    ],
    ids=["one fewer", "one twice", "other arguments"],
)
def test_other_tool_calls_void_the_race(change, complaint):
    workload = exchange()
    plan = {"steps": change(written_out(workload.calls)), "answer": workload.answer}
    with pytest.raises(UnfairRaceError, match=complaint):
        Lane(Ours(), replace(workload, plan=plan), NO_WAITING).run()


def test_a_routine_is_paid_for_once_and_must_then_be_shown():
    laps = race_repeats(NO_WAITING)
    assert [lap.model_calls for lap in laps[ROUTINES]] == [1] * 10
    assert laps[ROUTINES][0].tokens > laps["programs"][0].tokens
    with pytest.raises(UnfairRaceError, match=r"never shown .*Flag the open"):
        Lane(WithRoutines(writes_python=True, routines="empty"), REQUESTS[1], NO_WAITING).run()


def test_a_peer_is_checked_too():
    class Guesser(ToolLoop):
        def moves(self, workload):
            return super().moves(workload)[-1:]

    with pytest.raises(UnfairRaceError, match=r"Missing: \['search"):
        Lane(Guesser(), single(), NO_WAITING).run()


def test_a_shorter_answer_voids_the_race():
    workload = exchange()
    with pytest.raises(UnfairRaceError, match="answer to exchange differs"):
        Lane(Ours(), replace(workload, plan={**workload.plan, "answer": "${3}"}), NO_WAITING).run()


def test_the_model_cannot_answer_from_pages_it_was_not_shown():
    workload = wide()
    plan = {"steps": written_out(workload.calls[1:])}
    with pytest.raises(UnfairRaceError, match="never shown 'Installing one"):
        Lane(Ours(), replace(workload, plan=plan), NO_WAITING).run()


@pytest.mark.parametrize("workload", WORKLOADS, ids=lambda workload: workload.name)
def test_answers_are_about_forty_tokens(workload):
    assert 37 <= model.count_tokens(workload.answer) <= 43


@pytest.mark.parametrize("streams", [False, True])
def test_a_call_costs_its_prompt_its_schemas_and_its_reply(streams, monkeypatch):
    class Clock:
        now = 0.0

        def perf_counter(self):
            return self.now

        def sleep(self, seconds):
            self.now += seconds

    monkeypatch.setattr(model, "time", clock := Clock())
    llm = SimulatedModel(replies=deque([Reply(AIMessage("word" * 120))]))
    bound = llm.bind(tools=["s" * 3998])  # 1,000 tokens with its quotes

    list(bound.stream("p" * 4000)) if streams else bound.invoke("p" * 4000)

    assert clock.now == pytest.approx(0.6 + 2000 / 10_000 + 120 / 60)
    assert llm.tokens == 2120
