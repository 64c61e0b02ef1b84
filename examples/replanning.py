"""Review the plan after every step, for a question whose second half depends on its first.

Searches with Tavily if TAVILY_API_KEY is set and the `tavily` extra is installed.
"""

import sys
from pathlib import Path

from plan_and_execute import ConfigurationError, create_plan_and_execute_agent
from plan_and_execute.tools import web_search

try:
    tools = [web_search()]
except ConfigurationError as why:
    print(f"Warning: going on without search, from the model's memory. {why}", file=sys.stderr)
    tools = []

agent = create_plan_and_execute_agent(tools, replan="always", verbose=True)
result = agent.run(
    "What are the hometowns of the 2024 Olympic table-tennis mixed doubles champions?"
)
print(result.final_answer or result.error)

used = sorted({name for step in result.steps for name in step.tools_used})
print("Tools used:", ", ".join(used) or "none")

Path("plan.svg").write_text(result.plan.to_svg(), encoding="utf-8")
print("The plan, as it ended up, is drawn in plan.svg.")
