"""Turns that follow each other: `after=` and `thread_id=`."""

import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pandas as pd
import pytest
from matplotlib.figure import Figure

from plan_and_execute import (
    ConfigurationError,
    Executor,
    Limits,
    Plan,
    PlanAndExecuteAgent,
    Planner,
    RunError,
    create_plan_and_execute_agent,
    current_run,
)
from plan_and_execute.testing import ScriptedModel
from tests.storage.locations import execute, postgres_schema
from tests.support.builders import PATIENCE, Spy, agent_with, call, plan, think


@pytest.fixture(params=["memory", "sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def agents(request):
    """Gives each turn's agent. With a store it is a new one, as after a restart."""
    built = []

    def build(tools, model, **options):
        if store is not None or not built:
            built.append(create_plan_and_execute_agent(tools, llm=model, store=store, **options))
        return built[-1]

    with postgres_schema() if request.param == "postgres" else nullcontext("runs.db") as location:
        store = None if request.param == "memory" else location
        yield build


def sales():
    return Spy("load", lambda x: pd.DataFrame({"region": ["north"] * 500, "units": range(500)}))


def test_a_follow_up_refers_to_what_was_loaded(agents, local):
    load, count = sales(), Spy("count", len)
    follow_up = {"steps": [call("count", x="${1}")], "answer": "${2} rows."}
    model = ScriptedModel(planner=[plan(call("load"), answer="Loaded."), follow_up])
    local.run(agents([load.tool, count.tool], model), "Load the sales.", thread_id="ann")
    result = local.run(agents([load.tool, count.tool], model), "How many?", thread_id="ann")
    assert (result.final_answer, len(load.calls), [*result.outputs]) == ("500 rows.", 1, [1, 2])
    assert [step.id for step in result.steps] == [2] and result.usage.model_calls == 1
    asked = model.calls[1]
    assert [message.text for message in asked.messages[1:3]] == ["Load the sales.", "Loaded."]
    assert (
        "${1}: a table of 500 rows with the columns region" in asked.text
        and "498" not in asked.text
    )


def test_variables_and_inputs_live_on_with_their_meaning(agents):
    load = sales()
    programs = [
        "from collections import Counter\nsales = load()\nrate = inputs.rate\n"
        "seen = Counter(row.region for row in sales)\n"
        "def scaled(n):\n    return n * rate\nanswer('Ready.')",
        "seen['south'] += 1\nanswer(f'{scaled(len(sales))} {inputs.rate}')",
        "answer(f'{seen.most_common()} {inputs.rate} {rate}')",
    ]
    model = ScriptedModel(planner=programs)
    answers = [
        agents([load.tool], model, plan_format="python")
        .run("t", thread_id="a", inputs=given)
        .final_answer
        for given in ({"rate": 2}, {"rate": 3}, None)
    ]
    assert answers[1:] == ["1000 3", "[('north', 500), ('south', 1)] 3 2"] and len(load.calls) == 1
    assert "sales: a table of 500 rows" in model.calls[1].text and "rate: 2" in model.calls[1].text


def test_after_branches_and_an_effect_is_never_reused(local):
    pay = Spy("pay")
    agent, steps = (
        agent_with([pay.tool], limits=Limits(max_steps=1)),
        plan(call("pay", x=5), answer="${1}"),
    )
    first = local.run(agent, plan=steps)
    for before in (first, first, copy.deepcopy(first)):
        assert local.run(agent, plan=steps, after=before).outputs == {1: "pay:5", 2: "pay:5"}
    assert pay.calls == [5] * 4


def test_a_result_is_copied_and_pickled_whatever_its_inputs_were():
    agent, steps = agent_with([]), plan(answer="Hello.")
    result = agent.run("Hi.", plan=steps, inputs={"lock": threading.Lock()})
    unpickled = pickle.loads(pickle.dumps(result))
    assert copy.deepcopy(result) == unpickled == result
    with pytest.raises(ConfigurationError, match="a pickle"):
        agent.run("Again.", plan=steps, after=unpickled)


def test_threads_are_apart_and_config_names_none(agents):
    model = ScriptedModel(planner=plan(answer="Hello."))
    agents([], model).run("A secret.", thread_id="ann")
    agents([], model).run("Hi.", thread_id="bob")
    agents([], model).run("Hi.", config={"configurable": {"thread_id": "ann"}})
    assert ["A secret." in asked.text for asked in model.calls] == [True, False, False]


def test_a_long_thread_keeps_its_prompt_bounded_and_its_first_table():
    load, note = sales(), Spy("note", "n" * 150)
    later = {"steps": [call("note")], "answer": "word " * 500}
    model = ScriptedModel(planner=[plan(call("load"), answer="Loaded."), *[later] * 120])
    agent = agent_with([load.tool, note.tool], model)
    agent.run("Load.", thread_id="a", history=[("system", "Be brief.")])
    assert {agent.run("More.", thread_id="a").status for _ in range(120)} == {"completed"}
    last = model.calls[-1].text
    assert (
        len(last) < 22_000 and "${1}: a table" in last and "${120}" in last and "Be brief." in last
    )


def test_a_turn_after_a_paused_one_waits_for_the_decision(agents):
    pay, model = (
        Spy("pay"),
        ScriptedModel(planner=[plan(call("pay"), answer="Paid."), plan(answer="${1}")]),
    )

    def agent():
        return agents([pay.tool], model, confirm=True)

    paused = agent().run("Pay.", thread_id="a")
    for following in ({"thread_id": "a"}, {"after": paused}):
        with pytest.raises(RunError, match=f"{paused.run_id}.*paused"):
            agent().run("And?", **following)
    agent().resume(paused.run_id, True)
    assert agent().run("And?", thread_id="a").final_answer == "pay:None"


def test_of_two_turns_at_once_one_is_refused(agents):
    began, may_end = threading.Event(), threading.Event()
    wait = Spy("wait", lambda x: (began.set(), may_end.wait(PATIENCE))[1])
    model, steps = ScriptedModel(), plan(call("wait"), answer="Done.")
    with ThreadPoolExecutor() as pool:
        first = pool.submit(agents([wait.tool], model).run, "t", plan=steps, thread_id="a")
        assert began.wait(PATIENCE)
        with pytest.raises(RunError, match="another turn under way"):
            agents([wait.tool], model).run("t", plan=steps, thread_id="a")
        may_end.set()
    assert first.result().status == "completed"
    assert [*agents([wait.tool], model).run("t", plan=steps, thread_id="a").outputs] == [1, 2]


def test_so_is_one_that_read_the_thread_before_the_other_began(agents, monkeypatch):
    agent = agents([], ScriptedModel(planner=plan(answer="Hi.")))
    agent.run("First.", thread_id="a")
    monkeypatch.setattr(agent._runs, "last_turn", lambda thread_id: (0, None))
    with pytest.raises(RunError, match="another turn under way"):
        agent.run("Second.", thread_id="a", run_id="second")
    with pytest.raises(RunError, match="no run"):
        agent.get_run("second")


def test_a_follow_up_can_pause_replan_and_follow_a_failure(agents):
    load, flaky, pay = sales(), Spy("flaky", ValueError("No.")), Spy("pay", len)
    plans = [
        plan(call("load"), call("flaky")),
        plan(answer="It failed."),
        {"steps": [call("flaky")]},
        {"steps": [call("pay", x="${1}")], "answer": "${4}"},
    ]
    model = ScriptedModel(planner=plans)

    def agent():
        return agents([load.tool, flaky.tool, pay.tool], model, confirm=["pay"])

    assert agent().run("Load.", thread_id="a").status == "partial"
    paused = agent().run("Pay.", thread_id="a")
    assert agent().resume(paused.run_id, True).final_answer == "500"
    assert all("was not completed" in c.text and "${1}: a table" in c.text for c in model.calls[2:])


def test_a_subclass_and_an_agent_step_see_the_earlier_turn():
    class Listing(Planner):
        def plan(self, input_str):
            assert current_run().history[0].text == "Load." and "${1}: a table" in input_str
            return plan(think("Explain"), think("Read it", depends_on=[]), answer="${1}")

    model, load = ScriptedModel("Explained."), sales()
    first = agent_with([load.tool]).run("Load.", plan=plan(call("load"), answer="Loaded."))
    agent = PlanAndExecuteAgent(Listing(model), Executor(model, []))
    assert agent.run("Explain.", after=first).final_answer == "Explained."
    assert {c.step: "${1}: a table" in c.text for c in model.calls} == {
        "Explain": True,
        "Read it": False,
    }


def test_a_store_keeps_a_turn_once_and_for_as_long_as_it_is_followed(store_location):
    def agent():
        return agent_with([Spy("load", "x" * 100_000).tool], store=store_location)

    def saved():
        tables = ("plan_and_execute_entries", "plan_and_execute_turns")
        return sum(
            len(body)
            for name in tables
            for (body,) in execute(store_location, f"SELECT body FROM {name}")
        )

    runs = [agent().run("t", plan=plan(call("load"), answer="."), thread_id="a").run_id]
    runs += [agent().run("t", plan=plan(answer="."), thread_id="a").run_id for _ in range(5)]
    assert 200_000 < saved() < 250_000
    agent().delete_run(runs.pop(0))
    assert agent().get_run(runs[-1]).outputs == {} and saved() < 50_000
    for run_id in runs:
        agent().delete_run(run_id)
    assert saved() == 0


@pytest.mark.parametrize("used", ["${1}", "${inputs.pin}"])
def test_a_result_or_input_that_a_later_turn_used_outlives_its_run(agents, used):
    agent = agents([Spy("load").tool], ScriptedModel())
    agent.run(
        "t", plan=plan(call("load"), answer="."), inputs={"pin": 7}, thread_id="a", run_id="1"
    )
    agent.run("t", plan=Plan(steps=[call("load", id=2, x=used)], answer="."), thread_id="a")
    [before] = agent.list_runs(limit=1)
    agent.delete_run("1")
    [after] = agent.list_runs()
    assert (after.outputs, after.calls) == (before.outputs, before.calls)


def test_a_turn_that_an_earlier_release_saved_goes_only_with_those_after_it(store_location):
    agent = agent_with(store=store_location)
    for thread in "ab":
        for turn in "12":
            agent.run(turn, plan=plan(answer="."), thread_id=thread, run_id=thread + turn)
    # That release named a turn by its checksum alone, so equal turns had one name.
    body = execute(store_location, "SELECT body FROM plan_and_execute_turns")[0][0]
    renamed = "SELECT DISTINCT substr(body, 1, 64), body FROM plan_and_execute_turns"
    execute(store_location, f"INSERT INTO plan_and_execute_turns {renamed}")
    execute(store_location, f"UPDATE plan_and_execute_turns_used SET digest = '{body[:64]}'")
    with pytest.raises(RunError, match=r"later runs: a2\. "):
        agent.delete_run("a1")
    for run_id in ("a2", "a1"):
        agent.delete_run(run_id)
    assert not agent.list_runs(thread_id="a")


def test_a_store_from_before_threads_gains_them(store_location):
    agent_with(store=store_location).run("t", plan=plan(answer="."), run_id="old")
    for table in ("threads", "turns_used", "turns"):
        execute(store_location, f"DROP TABLE plan_and_execute_{table}")
    agent = agent_with(store=store_location)
    old = agent.get_run("old")
    agent.delete_run("old")
    assert agent.run("t", plan=plan(answer="."), after=old).status == "completed"


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"after": {"final_answer": "Hi."}}, "takes a result"),
        ({"thread_id": 7}, "printable characters"),
        ({"thread_id": ""}, "printable characters"),
        ({"after": "x", "thread_id": "a"}, "cannot go with"),
        ({"inputs": {1: "rose"}}, "after=result"),
    ],
)
def test_a_mistake_is_named(options, advice):
    with pytest.raises(ConfigurationError, match=advice):
        agent_with().run("t", **options)


def test_temporal_refuses_in_words():
    temporal = pytest.importorskip("plan_and_execute.temporal")
    with pytest.raises(ConfigurationError, match="not available on Temporal"):
        temporal.TemporalClient("127.0.0.1:9").run("t", thread_id="a")


def test_a_follow_up_whose_references_could_mean_either_turn_is_sent_back():
    def reply(month, first=None, second=None):
        steps = [call("load", id=first, x=month), call("total", id=second, x="${1}")]
        return {"steps": steps, "answer": "${2}"}

    model = ScriptedModel(planner=[reply("jan"), reply("feb"), reply("feb", 1, 2)])
    agent = agent_with([Spy("load").tool, Spy("total").tool], model)
    assert agent.run("And February?", after=agent.run("January?")).final_answer == "total:load:feb"
    assert 'Give each step an "id", from 3' in model.calls[-1].text


def test_a_follow_up_shows_the_earlier_figure_that_it_names():
    agent = agent_with([Spy("chart", lambda x: Figure(figsize=(1, 1))).tool])
    first = agent.run("Chart.", plan=plan(call("chart"), answer="Done."))
    for answer, is_shown in [("Here: ${1}", True), ("No chart.", False)]:
        shown = agent.run("Again.", plan=plan(answer=answer), after=first)._repr_html_()
        assert ("data:image/png" in shown) == is_shown


def test_threads_that_began_alike_share_no_table():
    def add_column(table: pd.DataFrame, name: str) -> list[str]:
        """Change the table in place."""
        table[name] = 0
        return list(table)

    load = Spy("load", lambda x: pd.DataFrame({"item": ["pen"]}))
    agent, last = agent_with([load.tool, add_column], store="runs.db"), {}
    for user in ("ann", "bo"):
        agent.run("Load.", plan=plan(call("load"), answer="Loaded."), thread_id=user)
        last[user] = agent.run("Hi.", plan=plan(answer=f"Hi, {user}."), thread_id=user)
    for user in ("ann", "bo"):
        mark = Plan(steps=[call("add_column", id=3, table="${1}", name=user)])
        last[user] = agent.run("Mark it.", plan=mark, thread_id=user)
        assert last[user].outputs[3] == ["item", user]


def test_deleting_runs_while_their_thread_goes_on_fails_no_turn(agents):
    agent = agents([], ScriptedModel("Hello."))
    plan, failures = Plan(answer="Hello."), []
    with ThreadPoolExecutor(1) as pool:
        for number in range(15):
            begun = [agent.run("Hi.", plan=plan, thread_id=f"t{number}") for _ in range(2)]
            deleted = pool.submit(agent.delete_run, begun[-1].run_id)
            failures.append(agent.run("Hi.", plan=plan, thread_id=f"t{number}").error)
            deleted.result()
    assert failures == [None] * 15
