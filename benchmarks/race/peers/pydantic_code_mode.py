"""pydantic-ai's code mode, which streams, starts calls early, and may answer from the code."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool

from benchmarks.race import world
from benchmarks.race.model import Reply, compact
from benchmarks.race.peers.scripts import Programs, finishing, scripted
from benchmarks.race.racers import Solver
from benchmarks.race.workloads import CUSTOMERS, QUERIES, Workload

_CALL = '{"name":"run_code","arguments":'
_GATHER = "import asyncio\n"


def _searches(queries: Sequence[str]) -> str:
    """Only a call with its arguments written out starts while the reply is streaming."""
    return f"{_GATHER}await asyncio.gather({','.join(f'search(query={q!r})' for q in queries)})"


PROGRAMS: Programs = {
    "exchange": [
        "u=await exchange_rate(currency='USD')\ne=await exchange_rate(currency='EUR')\n"
        "t=await calculator(expression=f'100*{u}+50*{e}')\nanswer(u, e, t)"
    ],
    "pipeline": [
        "r=await sales_report(ranking=await rank_days(revenue=await daily_revenue(orders="
        "await clean_orders(orders=await fetch_orders(month='2025-03')))))\n"
        "answer(r['total'], r['best'], r['worst'])"
    ],
    "wide": [_searches(QUERIES)],
    "read": [
        _searches([f"average rent in {city}" for city in world.RENTS]),
        "t=await calculator(expression='1450+1100+2050+900')\nanswer(1450, 1100, 2050, 900, t)",
    ],
    "uneven": [
        f"{_GATHER}async def f(c):return await track_parcel(code=await parcel_of(order="
        f"await latest_order(customer=c)))\nawait asyncio.gather(*[f(c) for c in {CUSTOMERS}])"
    ],
    "for-each": [
        f"{_GATHER}await asyncio.gather(*[get_weather(city=c) for c in await list_cities()])"
    ],
    "single": ["await search(query='why the Danube ferry is closed')"],
    "filter": [
        "x=[i['id'] for i in await open_invoices() if i['amount']>500 and i['days_late']>30]\n"
        "await flag_invoices(ids=x)\nanswer(len(x))"
    ],
    "branch": [
        f"{_GATHER}v=await overdue_invoices()\nasync def f(i):\n"
        " x=(await get_customer(name=i['customer']))['in_dispute']\n"
        " if x:await open_ticket(invoice=i['id'])\n else:await send_reminder(invoice=i['id'])\n"
        " return x\n"
        "d=await asyncio.gather(*[f(i) for i in v])\nanswer(len(d), sum(d))"
    ],
    "pages": [
        "n=0\nc='start'\nwhile c:\n p=await invoice_page(cursor=c)\n"
        " n+=sum(i['days_late']>30 for i in p['invoices'])\n c=p['next']\nanswer(n)"
    ],
}


class PydanticCodeMode:
    def moves(self, workload: Workload) -> list[Reply]:
        written = PROGRAMS[workload.name]
        codes = [finishing(workload, code, "final_result(response={})".format) for code in written]
        replies = [f"{_CALL}{compact({'code': code})}}}" for code in codes]
        return scripted(workload, replies + [workload.answer] * (codes[-1] == written[-1]))

    def build(self, llm: BaseChatModel, tools: Sequence[BaseTool]) -> Solver:
        from pydantic_ai import Agent, Tool
        from pydantic_ai.models.function import AgentInfo, DeltaToolCall, FunctionModel
        from pydantic_ai_harness import CodeMode

        async def stream(messages: list[Any], info: AgentInfo) -> AsyncIterator[Any]:
            schemas = [
                compact([each.name, each.description, each.parameters_json_schema])
                for each in (*info.function_tools, *info.output_tools)
            ]
            said = [_written(part) for message in messages for part in message.parts]
            reply, sent = "", len(_CALL)
            async for chunk in llm.astream("".join([info.instructions or "", *schemas, *said])):
                reply += chunk.text
                if not reply.startswith("{"):
                    yield chunk.text
                elif arguments := reply[sent:-1]:  # the last brace is not theirs
                    name = "run_code" if sent == len(_CALL) else None
                    yield {0: DeltaToolCall(name, arguments)}
                    sent += len(arguments)

        async def listen(context: Any, events: AsyncIterator[Any]) -> None:
            async for _ in events:
                pass

        reads = [each.name for each in tools if each.name not in world.EFFECTS]
        agent = Agent(
            FunctionModel(stream_function=stream),
            tools=[Tool(each.func, name=each.name, description=each.description) for each in tools],
            capabilities=[CodeMode(eager=True, speculate=reads, allow_final_output=True)],
        )
        return lambda task: asyncio.run(agent.run(task, event_stream_handler=listen)).output


def _written(part: Any) -> str:
    if part.part_kind == "tool-call":
        return f"{_CALL}{part.args_as_json_str()}}}"
    return part.model_response_str() if part.part_kind == "tool-return" else str(part.content)
