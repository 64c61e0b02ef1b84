"""A `Planner` that asks for a numbered list, and a summarizer that writes a Markdown report."""

import sys
from pathlib import Path

from plan_and_execute import Executor, PlanAndExecuteAgent, Planner, Summarizer, parse_plan

OUTLINE = "Break this task into three to five steps. Reply with only a numbered list."
REPORT = "Write a Markdown report: a title, a table that compares the two, and a recommendation."


class ListPlanner(Planner):
    def plan(self, input_str):
        return parse_plan(self.llm.invoke([("system", OUTLINE), ("human", input_str)]).text)


planner = ListPlanner()  # with the configured model
agent = PlanAndExecuteAgent(
    planner,
    Executor(planner.llm, tools=[]),
    summarizer=Summarizer(planner.llm, system_prompt=REPORT),
    verbose=True,
)

result = agent.run("Compare Django and FastAPI for a small team that is building a JSON API.")
if result.error:
    sys.exit(result.error)
Path("report.md").write_text(result.final_answer, encoding="utf-8")
print("The report is in report.md.")
