"""A LangChain 0.x script after `plan-and-execute migrate --write`, which changed these imports:

    from langchain.agents.tools import Tool
    from langchain.chat_models import ChatOpenAI
    from langchain_experimental.plan_and_execute import PlanAndExecute, ...

Set OPENAI_API_KEY, then run: python examples/migrated_script.py
"""

from langchain_core.tools import Tool
from langchain_openai import ChatOpenAI

from plan_and_execute.compat import PlanAndExecute, load_agent_executor, load_chat_planner

QUESTION = "How many bouquets of roses does 100 RMB buy?"
PRICES = {"roses": 25, "tulips": 40}


def price_of(query):
    found = [f"{name}: {price} RMB" for name, price in PRICES.items() if name[:-1] in query.lower()]
    return "\n".join(found) or f"We sell only {' and '.join(PRICES)}."


TOOLS = [Tool(name="Price List", func=price_of, description="A flower's price per bouquet.")]


def main(llm=None):
    llm = llm or ChatOpenAI(model="gpt-4o-mini", temperature=0)
    planner = load_chat_planner(llm)
    executor = load_agent_executor(llm, TOOLS, verbose=True)
    agent = PlanAndExecute(planner=planner, executor=executor, verbose=True)
    return agent.run(QUESTION)


if __name__ == "__main__":
    print(main())
