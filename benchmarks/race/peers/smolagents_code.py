"""smolagents' `CodeAgent`, allowed to use threads. Its model writes no thoughts."""

from collections.abc import Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool

from benchmarks.race import world
from benchmarks.race.model import Reply
from benchmarks.race.peers.scripts import Programs, finishing, scripted
from benchmarks.race.racers import AT_ONCE, Solver
from benchmarks.race.workloads import CUSTOMERS, QUERIES, Workload

_MAP = f"from concurrent.futures import ThreadPoolExecutor as T\nd=list(T({AT_ONCE}).map("

PROGRAMS: Programs = {
    "exchange": [
        f"{_MAP}exchange_rate,['USD','EUR']))\nu,e=d\n"
        "t=calculator(f'100*{u}+50*{e}')\nanswer(u, e, t)"
    ],
    "pipeline": [
        "r=sales_report(rank_days(daily_revenue(clean_orders(fetch_orders('2025-03')))))\n"
        "answer(r['total'], r['best'], r['worst'])"
    ],
    "wide": [f"{_MAP}search,{QUERIES}))"],
    "read": [
        f"{_MAP}lambda c:search('average rent in '+c),{[*world.RENTS]}))",
        "t=calculator('1450+1100+2050+900')\nanswer(1450, 1100, 2050, 900, t)",
    ],
    "uneven": [f"{_MAP}lambda c:track_parcel(parcel_of(latest_order(c))),{CUSTOMERS}))"],
    "for-each": [f"{_MAP}get_weather,list_cities()))"],
    "single": ["search('why the Danube ferry is closed')"],
    "filter": [
        "x=[i['id'] for i in open_invoices() if i['amount']>500 and i['days_late']>30]\n"
        "flag_invoices(x)\nanswer(len(x))"
    ],
    "branch": [
        "def f(i):\n x=get_customer(i['customer'])['in_dispute']\n"
        " if x:open_ticket(i['id'])\n else:send_reminder(i['id'])\n return x\n"
        f"{_MAP}f,overdue_invoices()))\nanswer(len(d), sum(d))"
    ],
    "pages": [
        "n=0\nc='start'\nwhile c:\n p=invoice_page(c)\n"
        " n+=sum(i['days_late']>30 for i in p['invoices'])\n c=p['next']\nanswer(n)"
    ],
}


class Smolagents:
    def moves(self, workload: Workload) -> list[Reply]:
        written = PROGRAMS[workload.name]
        codes = [finishing(workload, code, "final_answer({})".format) for code in written]
        codes += [f"final_answer({workload.answer!r})"] * (codes[-1] == written[-1])
        return scripted(workload, [f"<code>{code}" for code in codes])

    def build(self, llm: BaseChatModel, tools: Sequence[BaseTool]) -> Solver:
        from smolagents import ChatMessage, CodeAgent, LogLevel, Model, Tool

        class Simulated(Model):
            def generate(self, messages: list[ChatMessage], **_: Any) -> ChatMessage:
                prompt = "".join(block["text"] for each in messages for block in each.content)
                return ChatMessage("assistant", llm.invoke(prompt).text)

        class Given(Tool):
            skip_forward_signature_validation, output_type = True, "any"

            def __init__(self, tool: Any) -> None:
                super().__init__()
                self.name, self.description, self._call = tool.name, tool.description, tool.func
                self.inputs = {
                    n: {"description": "", "type": a["type"]} for n, a in tool.args.items()
                }

            def forward(self, *args: Any) -> Any:
                return self._call(**dict(zip(self.inputs, args, strict=True)))

        agent = CodeAgent(
            [*map(Given, tools)],
            Simulated(),
            additional_authorized_imports=["concurrent.futures"],
            verbosity_level=LogLevel.OFF,
        )
        return lambda task: str(agent.run(task))
