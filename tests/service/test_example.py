"""`examples/service.py` under uvicorn, with twenty users at once and a scripted model."""

import asyncio
import json
import re
import runpy
import socket
import threading
from pathlib import Path

import httpx
import pytest
import uvicorn

from plan_and_execute.testing import ScriptedModel
from tests.support.builders import PATIENCE, call

EXAMPLE = Path(__file__).parents[2] / "examples/service.py"
USERS = [f"user-{n}" for n in range(20)]
WAIT = 4 * PATIENCE


def names_in(text):
    return set(re.findall(r"user-\d+", text))


@pytest.fixture
def service():
    everyone = threading.Barrier(len(USERS), timeout=WAIT)

    def planner(asked):
        if "Refund" not in asked.messages[-1].text:
            everyone.wait()
            return {"steps": [call("my_orders")]}
        refund = {"steps": [call("refund", id=2, order="${1[0].id}")]}
        return refund if "refund(" in asked.text else {"answer": "You may not."}

    model = ScriptedModel(planner=planner, summarizer=lambda asked: asked.messages[-1].text)
    example = runpy.run_path(str(EXAMPLE))
    config = uvicorn.Config(example["create_app"](model), log_config=None, ws="none")
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = threading.Thread(target=server.run, args=([listener],), daemon=True)
        serving.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}", model, example["ORDERS"]
        server.should_exit = True
        serving.join(PATIENCE)


async def visit(address, name):
    """Returns all that the user was sent."""
    seen = []

    async def post(path, status=200, user=name, **body):
        response = await client.post(path, json=body, headers={"X-User": user})
        assert response.status_code == status, response.text
        seen.append(response.text)
        return [
            json.loads(data) for data in re.findall(r"^data: (.*)", response.text, re.MULTILINE)
        ]

    async def inbox():
        return (await client.get("/inbox", headers={"X-User": name})).json()

    async with httpx.AsyncClient(
        base_url=address, timeout=WAIT, trust_env=False, verify=False
    ) as client:
        listed = await post("/tasks", task=f"List the orders of {name}.")
        assert f"order-of-{name}" in "".join(
            e["text"] for e in listed if e["kind"] == "answer_token"
        )
        result = (await post("/tasks", task="Refund the first."))[-1]["result"]
        if USERS.index(name) % 2 == 0:
            assert (result["final_answer"], await inbox()) == ("You may not.", [])
            return seen
        [pause] = await inbox()
        assert pause["args"] == {"order": f"order-of-{name}"}
        path, decision = f"/runs/{pause['run_id']}", {"pause_id": pause["id"], "yes": True}
        await post(path, 404, user="user-0", **decision)
        await post("/tasks", 409, task="Refund the next.")
        await post(f"{path}/resume", 404, user="user-0")
        assert (await post(f"{path}/resume"))[-1]["result"]["pause"] == pause
        kinds = [event["kind"] for event in await post(path, **decision)]
        assert {"tool_finished", "answer_token"} <= set(kinds) and kinds[-1] == "run_finished"
        await post(path, 409, **decision)  # a double click
        assert await inbox() == []
    return seen


def test_twenty_users_at_once_each_see_only_their_own(service):
    address, model, orders = service

    async def everyone():
        return await asyncio.gather(*(visit(address, name) for name in USERS))

    assert [names_in("".join(seen)) for seen in asyncio.run(everyone())] == [{n} for n in USERS]
    assert {len(names_in(asked.text)) for asked in model.calls} == {1}
    assert [orders[name][f"order-of-{name}"] for name in USERS] == ["paid", "refunded"] * 10
