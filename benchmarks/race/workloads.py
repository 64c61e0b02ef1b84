"""The seven workloads: the calls that everyone must make, and our planner's reply to each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.tools import BaseTool, tool

from benchmarks.race import world
from benchmarks.race.model import compact
from plan_and_execute.tools import calculator

Json = dict[str, Any]


@dataclass(frozen=True)
class Call:
    tool: BaseTool
    args: Json
    seconds: float
    result: Any

    @property
    def gist(self) -> str:
        """The least of the result that a model must pass on: of a page, one sentence."""
        if self.tool.name == "search":
            return world.FINDINGS[self.args["query"]]
        return self.result if isinstance(self.result, str) else compact(self.result)


@dataclass(frozen=True, kw_only=True)
class Workload:
    name: str
    task: str
    rounds: Sequence[Sequence[Call]]
    """A round's calls need only results of earlier rounds."""
    answer: str
    plan: Json
    """Our planner's reply. It has an `answer` only where the results need no interpreting."""
    undeclared_plan: Json | None = None
    """Its reply, if another is better when the tools are not declared read-only."""
    reading: Json | None = None
    """The reply to our plan's agent step."""
    llm_compiler: float
    """Seconds, by estimate. LLMCompiler is not run."""

    @property
    def calls(self) -> list[Call]:
        return [call for calls in self.rounds for call in calls]


def call(function: Callable[..., Any] | BaseTool, seconds: float, **args: Any) -> Call:
    called = function if isinstance(function, BaseTool) else tool(function)
    return Call(called, args, seconds, called.invoke(args))


def step(name: str, **args: Any) -> Json:
    return {"tool": name, "args": args}


def written_out(calls: Sequence[Call]) -> list[Json]:
    return [step(each.tool.name, **each.args) for each in calls]


def independent(steps: Sequence[Json]) -> list[Json]:
    return [steps[0], *({**each, "depends_on": []} for each in steps[1:])]


def exchange() -> Workload:
    rates = [call(world.exchange_rate, 0.5, currency=currency) for currency in ("USD", "EUR")]
    add = step("calculator", expression="100*${1}+50*${2}")
    words = (
        "At today's rates, one US dollar buys {} RMB and one euro buys {} RMB. Your 100 dollars "
        "and 50 euros together are therefore worth {} RMB, before any fees."
    )
    template = words.format("${1}", "${2}", "${3}")
    return Workload(
        name="exchange",
        task="How much are 100 USD and 50 EUR together, in RMB?",
        rounds=[rates, [call(calculator, 0, expression="100*7.25+50*7.85")]],
        answer=words.format(7.25, 7.85, 1117.5),
        plan={"steps": [*written_out(rates), add], "answer": template},
        undeclared_plan={"steps": [*independent(written_out(rates)), add], "answer": template},
        llm_compiler=2.8,
    )


def pipeline() -> Workload:
    fetch = call(world.fetch_orders, 0.5, month="2025-03")
    clean = call(world.clean_orders, 0.1, orders=fetch.result)
    daily = call(world.daily_revenue, 0.1, orders=clean.result)
    rank = call(world.rank_days, 0.1, revenue=daily.result)
    report = call(world.sales_report, 0.1, ranking=rank.result)
    words = (
        "Leaving out cancelled orders, the revenue for March 2025 comes to {total} in all. The "
        "best day of the month was {best}, and the day with the least was {worst}."
    )
    return Workload(
        name="pipeline",
        task="Give the revenue of March 2025, less cancelled orders, with its best and worst day.",
        rounds=[[fetch], [clean], [daily], [rank], [report]],
        answer=words.format(**report.result),
        plan={
            "steps": [
                step("fetch_orders", month="2025-03"),
                step("clean_orders", orders="${1}"),
                step("daily_revenue", orders="${2}"),
                step("rank_days", revenue="${3}"),
                step("sales_report", ranking="${4}"),
            ],
            "answer": words.format(total="${5.total}", best="${5.best}", worst="${5.worst}"),
        },
        llm_compiler=3.2,
    )


def wide() -> Workload:
    queries = list(world.FINDINGS)[:8]
    searches = [call(world.search, 0.6 + 1.8 * n / 7, query=q) for n, q in enumerate(queries)]
    return Workload(
        name="wide",
        task="Should I replace my gas boiler with a heat pump? Research it from every side.",
        rounds=[searches],
        answer="Probably yes. It costs about 12,000 euros, less a grant of up to a third, works in "
        "frost and lasts twenty years, while gas gets dearer. Allow for two radiators.",
        plan={"steps": [{**step("search", query="${item}"), "for_each": queries}]},
        undeclared_plan={"steps": independent(written_out(searches))},
        llm_compiler=5.3,
    )


def read() -> Workload:
    cities = list(world.RENTS)
    searches = [
        call(world.search, 0.7 + 1.1 * n / 3, query=f"average rent in {city}")
        for n, city in enumerate(cities)
    ]
    words = (
        "The average monthly rent is {} euros in Lisbon, {} in Vienna, {} in Dublin and {} in "
        "Warsaw. One flat in each of the four would cost you {} euros a month."
    )

    def plan(searching: list[Json]) -> Json:
        fields = dict.fromkeys(cities, "number")
        reading = {"description": "Find each city's rent in euros", "tools": [], "returns": fields}
        rents = [f"${{{len(searching) + 1}.{city}}}" for city in cities]
        steps = [*searching, reading, step("calculator", expression="+".join(rents))]
        return {"steps": steps, "answer": words.format(*rents, f"${{{len(steps)}}}")}

    return Workload(
        name="read",
        task="What would a flat in each of Lisbon, Vienna, Dublin and Warsaw cost a month in all?",
        rounds=[searches, [call(calculator, 0, expression="1450+1100+2050+900")]],
        answer=words.format(*world.RENTS.values(), 5500),
        plan=plan([{**step("search", query="average rent in ${item}"), "for_each": cities}]),
        undeclared_plan=plan(independent(written_out(searches))),
        reading=world.RENTS,
        llm_compiler=5.3,
    )


def uneven() -> Workload:
    chains, steps = [], list[Json]()
    for slow, customer in enumerate(["Alder Ltd", "Birch Ltd", "Cedar Ltd"]):
        seconds = [4 if depth == slow else 0.5 for depth in range(3)]
        order = call(world.latest_order, seconds[0], customer=customer)
        parcel = call(world.parcel_of, seconds[1], order=order.result)
        chains.append([order, parcel, call(world.track_parcel, seconds[2], code=parcel.result)])
        steps += [
            step("latest_order", customer=customer),
            step("parcel_of", order=f"${{{len(steps) + 1}}}"),
            step("track_parcel", code=f"${{{len(steps) + 2}}}"),
        ]
    return Workload(
        name="uneven",
        task="Do the latest parcels for Alder Ltd, Birch Ltd or Cedar Ltd need our attention?",
        rounds=list(zip(*chains, strict=True)),
        answer="One of the three parcels needs attention, because it is held at customs and may "
        "need papers from us. The carrier reports no trouble with either of the other two.",
        plan={"steps": steps},
        undeclared_plan={"steps": independent(steps)},
        llm_compiler=7.6,
    )


def for_each() -> Workload:
    by_index = [step("get_weather", city=f"${{1[{n}]}}") for n in range(len(world.CITIES))]
    return Workload(
        name="for-each",
        task="Sum up today's weather at our 16 offices.",
        rounds=[
            [call(world.list_cities, 0.5)],
            [call(world.get_weather, 0.6, city=city) for city in world.CITIES],
        ],
        answer="It is a mixed day, from 8 C in Amsterdam to 24 C in Oslo. Four offices have sun "
        "and four are cloudy, four are windy, and it rains in Berlin, Dublin, Oslo and Vienna.",
        plan={
            "steps": [
                step("list_cities"),
                {**step("get_weather", city="${item}"), "for_each": "${1}"},
            ]
        },
        undeclared_plan={"steps": [step("list_cities"), *independent(by_index)]},
        llm_compiler=6.7,
    )


def single() -> Workload:
    search = call(world.search, 1.0, query="why the Danube ferry is closed")
    return Workload(
        name="single",
        task="Why is the Danube ferry closed?",
        rounds=[[search]],
        answer="The ferry is closed because the water in the river is too high for it to cross "
        "safely. It is to stay closed until Friday, so plan on another route until then.",
        plan={"steps": written_out([search])},
        llm_compiler=3.2,
    )


WORKLOADS = [exchange(), pipeline(), wide(), read(), uneven(), for_each(), single()]
