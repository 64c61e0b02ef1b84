"""The racers: each one's real code, and the best moves that its protocol allows a model."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import BaseTool

from benchmarks.race.model import Reply, UnfairRaceError, compact
from benchmarks.race.workloads import Call, Workload
from benchmarks.race.world import EFFECTS
from plan_and_execute import Limits, create_plan_and_execute_agent

AT_ONCE = 16

Solver = Callable[[str], str]


class Racer(Protocol):
    def moves(self, workload: Workload) -> list[Reply]:
        """The model's replies, in order."""

    def build(self, llm: BaseChatModel, tools: Sequence[BaseTool]) -> Solver:
        """A function from a task to its answer. Building it is not timed."""


@dataclass(frozen=True)
class Ours:
    read_only: bool = True
    says_depends_on: bool = False
    writes_python: bool = False
    routines: str | None = None

    def moves(self, workload: Workload) -> list[Reply]:
        plan = (workload.undeclared_plan if self.says_depends_on else None) or workload.plan
        moves = [say(workload.program if self.writes_python else compact(plan))]
        if (reading := workload.reading) is not None:
            reply = compact([*reading.values()] if self.writes_python else reading)
            moves.append(say(reply, having_read=workload.rounds[0]))
        if "answer" not in plan:
            moves.append(say(workload.answer, having_read=workload.rounds[-1]))
        return moves

    def build(self, llm: BaseChatModel, tools: Sequence[BaseTool]) -> Solver:
        agent = create_plan_and_execute_agent(
            tools,
            llm=llm,
            read_only=[tool.name for tool in tools if self.read_only and tool.name not in EFFECTS],
            limits=Limits(max_concurrency=AT_ONCE),
            plan_format="python" if self.writes_python else "json",
            routines=self.routines,
        )

        def solve(task: str) -> str:
            result = agent.run(task)
            if result.error:
                raise UnfairRaceError(result.error)
            return result.final_answer

        return solve


class ToolLoop:
    """`create_agent`. The model issues every ready call at once, and says nothing else."""

    def moves(self, workload: Workload) -> list[Reply]:
        moves = []
        for turn, calls in enumerate(workload.rounds):
            issued = [
                {"name": call.tool.name, "args": call.args, "id": f"call_{turn}_{n}"}
                for n, call in enumerate(calls)
            ]
            moves.append(Reply(AIMessage("", tool_calls=issued)))
        return [*moves, say(workload.answer)]

    def build(self, llm: BaseChatModel, tools: Sequence[BaseTool]) -> Solver:
        agent = create_agent(llm, tools).with_config(max_concurrency=AT_ONCE)
        return lambda task: agent.invoke({"messages": [HumanMessage(task)]})["messages"][-1].text


@dataclass(frozen=True)
class OldPackage:
    """`langchain-experimental`. The model writes no thoughts, and passes on only a result's gist.

    It plans a step for each call, and then the closing step that its prompt asks for. If
    `lumped`, it plans as few steps as it can instead, and leaves the work to the executor's loop.
    """

    lumped: bool = False

    def moves(self, workload: Workload) -> list[Reply]:
        calls = workload.calls
        if self.lumped:
            most = 14  # the executor allows 15 model calls in a step
            groups = [calls[start : start + most] for start in range(0, len(calls), most)]
            steps = [workload.task, *["Finish it."] * (len(groups) - 1)]
        else:
            groups = [*([call] for call in calls), []]
            closing = "Given the above steps taken, please respond to the users original question."
            steps = [*map(sentence, calls), closing]
        numbered = "".join(f"\n{n}. {text}" for n, text in enumerate(steps, 1))
        moves = [say(f"Plan:{numbered}")]
        for group in groups:
            moves += [action(call.tool.name, call.args) for call in group]
            gist = " ".join(call.gist for call in group)
            moves.append(action("Final Answer", workload.answer if group is groups[-1] else gist))
        return moves

    def build(self, llm: BaseChatModel, tools: Sequence[BaseTool]) -> Solver:
        with warnings.catch_warnings(action="ignore"):
            from langchain_experimental import plan_and_execute as old

            executor = old.load_agent_executor(llm, list(tools), include_task_in_prompt=True)
            chain = old.PlanAndExecute(planner=old.load_chat_planner(llm), executor=executor)
        return lambda task: str(chain.invoke({"input": task})["output"])


def say(text: str, having_read: Sequence[Call] = ()) -> Reply:
    return Reply(AIMessage(text), needs=[call.gist for call in having_read])


def action(name: str, given: object) -> Reply:
    return say(f"Action:\n```\n{compact({'action': name, 'action_input': given})}\n```")


def sentence(call: Call) -> str:
    words = [value for value in call.args.values() if isinstance(value, str)]
    return " ".join([call.tool.name.replace("_", " ").capitalize(), *words]) + "."
