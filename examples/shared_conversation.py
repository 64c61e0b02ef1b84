"""An `Executor` whose steps all share one conversation, which opens with the whole plan."""

from langchain_core.messages import HumanMessage

from plan_and_execute import Executor, Limits, PlanAndExecuteAgent, Planner, current_run
from plan_and_execute.tools import calculator


class ConversationExecutor(Executor):
    def execute_step(self, step_description, context=""):
        run = current_run()
        if "messages" not in run.state:  # kept in the run, so one agent can serve many callers
            outline = "\n".join(f"{step.id}. {step.description}" for step in run.plan.steps)
            run.state["messages"] = [HumanMessage(f"Task: {run.task}\n\nThe plan:\n{outline}")]
        request = f"Now do step {run.step.id}: {step_description}"
        if run.step.returns:  # the context says which fields the step must give back
            request = f"{context}\n\n{request}"
        reply = self.agent.invoke({"messages": [*run.state["messages"], HumanMessage(request)]})
        run.state["messages"] = reply["messages"]
        return reply["messages"][-1].text


def exchange_rate(currency: str) -> float:
    """The price in RMB of one USD or one EUR."""
    return {"USD": 7.25, "EUR": 7.85}[currency.upper()]


planner = Planner(system_prompt='Give each step only a "description", and omit "answer".')
executor = ConversationExecutor(planner.llm, [exchange_rate, calculator], read_only=True)
in_turn = Limits(max_concurrency=1)  # a conversation has one speaker at a time
agent = PlanAndExecuteAgent(planner, executor, limits=in_turn, verbose=True)

result = agent.run("How much are 100 USD and 50 EUR together, in RMB?")
print(result.final_answer or result.error)
