"""langchain-quickjs in `create_agent`. Its code cannot answer, so the model closes each task."""

import asyncio
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool

from benchmarks.race import world
from benchmarks.race.model import Reply
from benchmarks.race.peers.scripts import Programs, scripted
from benchmarks.race.racers import AT_ONCE, Solver
from benchmarks.race.workloads import CUSTOMERS, QUERIES, Workload

PROGRAMS: Programs = {
    "exchange": [
        "const[u,e]=await Promise.all(['USD','EUR'].map(currency=>tools.exchangeRate({currency})));"
        "[u,e,await tools.calculator({expression:`100*${u}+50*${e}`})]"
    ],
    "pipeline": [
        "await tools.salesReport({ranking:await tools.rankDays({revenue:await tools.dailyRevenue("
        "{orders:await tools.cleanOrders({orders:await tools.fetchOrders({month:'2025-03'})})})})})"
    ],
    "wide": [f"await Promise.all({QUERIES}.map(query=>tools.search({{query}})))"],
    "read": [
        f"await Promise.all({[*world.RENTS]}.map(c=>tools.search({{query:'average rent in '+c}})))",
        "await tools.calculator({expression:'1450+1100+2050+900'})",
    ],
    "uneven": [
        f"await Promise.all({CUSTOMERS}.map(async customer=>tools.trackParcel("
        "{code:await tools.parcelOf({order:await tools.latestOrder({customer})})})))"
    ],
    "for-each": [
        "await Promise.all((await tools.listCities({})).map(city=>tools.getWeather({city})))"
    ],
    "single": ["await tools.search({query:'why the Danube ferry is closed'})"],
    "filter": [
        "const ids=(await tools.openInvoices({})).filter(i=>i.amount>500&&i.days_late>30)"
        ".map(i=>i.id);await tools.flagInvoices({ids});ids.length"
    ],
    "branch": [
        "await Promise.all((await tools.overdueInvoices({})).map(async i=>{"
        "const x=(await tools.getCustomer({name:i.customer})).in_dispute;"
        "await tools[x?'openTicket':'sendReminder']({invoice:i.id});return x}))"
    ],
    "pages": [
        "let n=0,cursor='start';while(cursor){const p=await tools.invoicePage({cursor});"
        "n+=p.invoices.filter(i=>i.days_late>30).length;cursor=p.next};n"
    ],
}


class QuickJS:
    def moves(self, workload: Workload) -> list[Reply]:
        *codes, closing = scripted(workload, [*PROGRAMS[workload.name], workload.answer])
        calls = (
            {"name": "eval", "args": {"code": code.message.text}, "id": f"call_{n}"}
            for n, code in enumerate(codes)
        )
        asking = (AIMessage("", tool_calls=[call]) for call in calls)
        return [*(replace(c, message=m) for c, m in zip(codes, asking, strict=True)), closing]

    def build(self, llm: BaseChatModel, tools: Sequence[BaseTool]) -> Solver:
        from langchain_quickjs import CodeInterpreterMiddleware

        with warnings.catch_warnings(action="ignore"):
            interpreter = CodeInterpreterMiddleware(
                ptc=[*map(_on_own_thread, tools)],
                max_result_chars=AT_ONCE * world.PAGE_CHARS,
                timeout=60,
                subagents=False,
            )
        agent = create_agent(llm, middleware=[interpreter])
        return lambda task: agent.invoke({"messages": [("human", task)]})["messages"][-1].text


def _on_own_thread(tool: BaseTool) -> BaseTool:
    """Sync tools would share asyncio's pool, which has six threads on two cores."""

    async def call(**args: object) -> object:
        with ThreadPoolExecutor(1) as pool:
            return await asyncio.wrap_future(pool.submit(tool.func, **args))

    return tool.model_copy(update={"coroutine": call})
