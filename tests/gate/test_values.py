"""Unusual values, secrets, and things that must not grow with the square."""

import json
import sqlite3
from contextlib import closing

import pytest
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import StructuredTool

from plan_and_execute import (
    ConfigurationError,
    current_run,
)
from plan_and_execute.testing import ScriptedModel, tool_call
from tests.gate.builders import ask, bare, do, pay_then, plan, planning, raising, tool

# Values


def saved_agent_step(store, value):
    model = ScriptedModel(pay_then(lambda: "Paid."))
    agent = bare([tool("pay", lambda x: value)], model, store=store)
    result = agent.run("Pay.", plan=plan(ask(1, "Pay 5."), answer="${1}"))
    return result.status, result.final_answer


def test_an_agent_step_is_saved_when_a_tool_inside_it_returns_an_object(store):
    class Response:
        def __str__(self):
            return "<Response [200]>"

    assert saved_agent_step(store, Response()) == ("completed", "Paid.")


def passing_on_a_cycle(**options):
    node = {"name": "root"}
    node["parent"] = node
    tools = [tool("tree", lambda x: node, read_only=True), tool("save", lambda x: "saved")]
    steps = do(1, "tree", 0), do(2, "save", "${1}")
    return bare(tools, **options).run("Save.", plan=plan(*steps))


def test_a_result_that_contains_itself_does_not_raise():
    assert passing_on_a_cycle().status in ("completed", "partial")


def answer_for(value):
    agent = bare([tool("get", lambda x: value)])
    return agent.run("Get.", plan=plan(do(1, "get", 0), answer="${1}"))


def test_a_lazy_result_is_read_or_refused():
    result = answer_for(map(str.upper, ["a", "b"]))
    assert result.status != "completed" or result.final_answer == '["A", "B"]'


def test_a_huge_integer_inside_a_result_is_shown():
    assert answer_for([10**5000]).final_answer == "[1" + "0" * 5000 + "]"


# Secrets


def error_and_store(store, failing, **options):
    result = bare([failing], store=store).run("Call.", plan=plan(do(1, "call", 0)), **options)
    files = store.parent.iterdir()
    return result.error + "".join(file.read_bytes().decode("latin-1") for file in files)


@pytest.mark.parametrize(
    "text",
    [
        "secret_key=Zq81xT44mmPw",
        "aws_secret_access_key=Zq81xT44mmPw",
        "refresh_token=Zq81xT44mmPw",
        "{'token': 'Zq81xT44mmPw'}",
        "{'Authorization': 'Basic Zq81xT44mmPw'}",
    ],
)
def test_what_is_written_like_a_key_is_hidden(store, text):
    is_shown = "Zq81xT44mmPw" in error_and_store(store, tool("call", raising(ValueError(text))))
    assert not is_shown


def test_a_known_secret_is_hidden(store):
    def call(x: int, config: RunnableConfig) -> str:
        """Call the service."""
        raise ValueError(f"{config['configurable']['api_key']} was rejected")

    config = {"configurable": {"api_key": "Zq81xT44mmPw"}}
    is_shown = "Zq81xT44mmPw" in error_and_store(store, call, config=config)
    assert not is_shown


# Growth


def test_a_json_result_is_not_parsed_again_for_each_item(monkeypatch):
    text = json.dumps({"currency": "RMB", "rows": [{"id": n} for n in range(100)]})
    parsed, loads = [], json.loads
    monkeypatch.setattr(json, "loads", lambda s, **k: parsed.append(s == text) or loads(s, **k))
    tools = [tool("fetch", lambda x: text, read_only=True), tool("price", read_only=True)]
    steps = do(1, "fetch", 0), do(2, "price", "${item.id} ${1.currency}", for_each="${1.rows}")
    assert bare(tools).run("Price.", plan=plan(*steps)).status == "completed"
    assert sum(parsed) <= 5


def test_the_store_grows_in_proportion_to_state(tmp_path):
    def note(x):
        current_run().state.setdefault("seen", []).append(f"{x} " + "x" * 500)

    def size(items):
        path = tmp_path / f"{items}.db"
        step = do(1, "note", "${item}", for_each=list(range(items)))
        bare([tool("note", note)], store=path).run("Note.", plan=plan(step))
        connection = sqlite3.connect(path)
        try:
            return connection.execute("PRAGMA page_count").fetchone()[0]
        finally:
            connection.close()

    assert size(200) <= 20 * size(20)


@pytest.mark.parametrize("x", ["${1}", "${item} ${1}"])
def test_the_store_grows_in_proportion_to_a_run_whose_calls_share_a_large_argument(tmp_path, x):
    def size(items):
        tools = [
            tool("rows", lambda n: [f"row {i}" for i in range(n)]),
            tool("use", lambda x: "ok"),
        ]
        agent = bare(tools, store=tmp_path / f"{items}.db")
        steps = do(1, "rows", items), do(2, "use", x, for_each="${1}")
        result = agent.run("Use.", plan=plan(*steps))
        assert f"row {items - 1}" in str(result.calls[1].args)
        assert agent.get_run(result.run_id).calls == result.calls
        with closing(sqlite3.connect(tmp_path / f"{items}.db")) as connection:
            query = "SELECT sum(length(body)) FROM plan_and_execute_entries"
            return connection.execute(query).fetchone()[0]

    assert size(500) <= 11 * size(50)


def test_editing_a_paused_result_changes_nothing():
    sent = []
    tools = [tool("get", lambda x: {"to": ["ann"]}), tool("send", log=sent)]
    agent = bare(tools, confirm=["send"])
    paused = agent.run("Send.", plan=plan(do(1, "get", 0), do(2, "send", "${1}")))
    for edited in (paused.outputs[1], paused.pause.args["x"], paused.calls[0].result):
        edited["to"].append("eve")
    assert agent.get_run(paused.run_id).pause.args == {"x": {"to": ["ann"]}}
    agent.resume(paused.run_id, True)
    assert sent == [{"to": ["ann"]}]


def test_a_cycle_can_be_confirmed():
    assert passing_on_a_cycle(confirm=["save"], on_pause=lambda pause: True).status == "completed"


def test_lazy_parts_of_a_result_are_read():
    lazy = {"a": (n for n in range(2)), "b": [filter(None, [0, 1])]}
    assert answer_for(lazy).outputs[1] == {"a": [0, 1], "b": [[1]]}


def test_a_huge_integer_reaches_a_tool():
    tools = [tool("huge", lambda x: 10**6000), tool("check", lambda x: x == 10**6000)]
    assert bare(tools).run("t", plan=plan(do(1, "huge", 0), do(2, "check", "${1}"))).outputs[2]


def test_an_endless_range_is_past_max_items():
    steps = do(1, "get", 0), do(2, "get", "${item}", for_each="${1}")
    result = bare([tool("get", lambda x: range(10**30))]).run("t", plan=plan(*steps))
    assert "max_items=1000" in result.error


def test_a_history_that_is_not_messages_is_named():
    with pytest.raises(ConfigurationError, match="history must be a list of messages"):
        bare([]).run("t", plan=plan(), history=[5])


def test_an_error_whose_headers_are_a_list_is_reported_as_itself():
    error = ConnectionRefusedError("down")
    error.headers = [("Retry-After", "1")]
    assert "down" in bare([tool("get", raising(error))]).run("t", plan=plan(do(1, "get", 0))).error


def test_a_pauses_message_cannot_steer_a_terminal():
    paused = bare([tool("pay")], confirm=["pay"]).run("t", plan=plan(do(1, "pay", "\u202e\x9b")))
    assert paused.pause.message.isascii() and paused.pause.args == {"x": "\u202e\x9b"}


def test_a_read_that_could_not_be_saved_is_read_again_after_a_pause(place):
    class Unstorable:
        def __str__(self):
            return "x" * 50_000 + "the end"

    def reply(asked):
        calls = [tool_call("look", x=1), tool_call("pay", x=5), "Paid."]
        return calls[len(asked.tool_results)]

    def build(**options):
        tools = [tool("look", lambda x: Unstorable(), read_only=True), tool("pay", log=paid)]
        return bare(tools, ScriptedModel(reply), confirm=["pay"], **options)

    paid = []
    assert place.run(build, plan=plan(ask(1, "Pay."), answer="${1}")).status == "paused"
    assert (place.resume(True).final_answer, paid) == ("Paid.", [5])


def test_a_failed_call_is_shown_with_its_values_and_the_argument_at_fault():
    def fetch(**args):
        raise ValueError("Bad id")

    schema = {"type": "object", "properties": {"x": {"type": "string"}}, "required": ["x"]}
    remote = StructuredTool(name="fetch", description="Fetch.", args_schema=schema, func=fetch)
    first = plan(do(1, "find", "q"), do(2, "fetch", "${1}"))
    agent = planning([first, plan(answer="No.")], [tool("find", lambda x: ["a7"]), remote])
    assert "fetch's argument 'x'" in agent.run("Fetch it.").error
    assert r'fetch(x="[\"a7\"]")' in agent.planner.llm.calls[1].text
