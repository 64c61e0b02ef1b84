"""A web service in which each user has their own thread, data and tools, and an inbox of approvals.

pip install fastapi uvicorn
python examples/service.py
curl -N localhost:8000/tasks -H "X-User: user-1" --json '{"task": "Refund my order."}'
curl localhost:8000/inbox -H "X-User: user-1"
curl -N localhost:8000/runs/RUN -H "X-User: user-1" --json '{"pause_id": "RUN:1", "yes": true}'
"""

from collections.abc import AsyncIterator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Annotated, Any

import uvicorn
from fastapi import Depends, FastAPI, Header, HTTPException
from fastapi.responses import StreamingResponse
from langchain.tools import ToolRuntime
from pydantic import BaseModel

from plan_and_execute import PlanAndExecuteError, RunError, create_plan_and_execute_agent
from plan_and_execute.events import Event


@dataclass(frozen=True)
class User:
    name: str
    tools: tuple[str, ...]


# Stand-ins for your database. Only those with an odd number may refund.
USERS = {
    f"user-{n}": User(f"user-{n}", ("my_orders", "refund") if n % 2 else ("my_orders",))
    for n in range(20)
}
ORDERS = {name: {f"order-of-{name}": "paid"} for name in USERS}


def my_orders(runtime: ToolRuntime[User]) -> list[dict[str, str]]:
    """The user's orders, each with its id and status."""
    return [{"id": id, "status": status} for id, status in ORDERS[runtime.context.name].items()]


def refund(order: str, runtime: ToolRuntime[User]) -> str:
    """Refund one of the user's orders, by its id."""
    orders = ORDERS[runtime.context.name]  # the model never says whose
    if orders.get(order) != "paid":
        raise ValueError("The user has no such paid order.")
    orders[order] = "refunded"
    return f"Refunded {order}."


def signed_in(x_user: Annotated[str, Header()]) -> User:
    """This believes the header. Put your real authentication here."""
    if x_user not in USERS:
        raise HTTPException(401)
    return USERS[x_user]


SignedIn = Annotated[User, Depends(signed_in)]


class Task(BaseModel):
    task: str


class Decision(BaseModel):
    pause_id: str
    yes: bool


async def as_response(events: AsyncIterator[Event]) -> StreamingResponse:
    """Server-sent events. The first is awaited here, so that a refusal has a status code."""
    try:
        first = await anext(events)
    except PlanAndExecuteError as error:
        raise HTTPException(409, str(error)) from None

    async def lines() -> AsyncIterator[str]:
        async with aclosing(events):  # a client that leaves stops its run
            yield f"data: {first.model_dump_json()}\n\n"
            async for event in events:
                yield f"data: {event.model_dump_json()}\n\n"

    return StreamingResponse(lines(), media_type="text/event-stream")


def create_app(llm: Any = None, store: str = "service.db") -> FastAPI:
    app = FastAPI()
    agent = create_plan_and_execute_agent(
        [my_orders, refund], llm=llm, read_only=["my_orders"], confirm=True, store=store
    )

    def own_run(run_id: str, user: SignedIn) -> str:
        """The library does not know your users, so check whose run it is."""
        try:
            if agent.get_run(run_id).thread_id == user.name:
                return run_id
        except RunError:
            pass
        raise HTTPException(404)

    @app.post("/tasks")
    async def start(asked: Task, user: SignedIn) -> StreamingResponse:
        return await as_response(
            agent.aevents(asked.task, thread_id=user.name, tools=user.tools, context=user)
        )

    @app.get("/inbox")
    def inbox(user: SignedIn) -> list[Any]:
        return [run.pause for run in agent.list_runs(status="paused", thread_id=user.name)]

    @app.post("/runs/{run_id}")
    async def decide(
        run: Annotated[str, Depends(own_run)], decision: Decision, user: SignedIn
    ) -> StreamingResponse:
        return await as_response(
            agent.aresume_events(run, decision.yes, pause_id=decision.pause_id, context=user)
        )

    @app.post("/runs/{run_id}/resume")
    async def go_on(run: Annotated[str, Depends(own_run)], user: SignedIn) -> StreamingResponse:
        """For a client that lost its connection. Each event has the id of its run."""
        return await as_response(agent.aresume_events(run, context=user))

    return app


if __name__ == "__main__":
    uvicorn.run(create_app(), host="127.0.0.1", port=8000)
