"""Two tools from LangChain 0.x, `SerpAPIWrapper` and `LLMMathChain`, on a question in Chinese.

Needs SERPAPI_API_KEY and the `community` extra.
"""

import os
import sys

from dotenv import find_dotenv, load_dotenv
from langchain_classic.chains import LLMMathChain
from langchain_community.utilities import SerpAPIWrapper
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import Tool

from plan_and_execute import Planner, create_plan_and_execute_agent

load_dotenv(find_dotenv(usecwd=True))
if not os.getenv("SERPAPI_API_KEY"):
    sys.exit("This example searches the web. Set SERPAPI_API_KEY, in the environment or in .env.")

llm = Planner().llm  # the configured model
search = SerpAPIWrapper()
# LLMMathChain sends `stop`, which some models reject and which it can do without.
math = LLMMathChain.from_llm(RunnableLambda(lambda prompt, stop=None: llm.invoke(prompt)))

tools = [
    Tool(name="Search", func=search.run, description="Search the web for facts and prices."),
    Tool(name="Calculator", func=math.run, description="Work out a sum. Gives a number."),
]
agent = create_plan_and_execute_agent(tools, llm=llm, read_only=True, verbose=True)
result = agent.run("在中国，100 人民币能买几束玫瑰花？请用中文回答问题")
print(result.final_answer or result.error)
