"""A tool that pauses the run with a question."""

from langchain_core.tools import tool
from langgraph.types import interrupt

from plan_and_execute._runtime.interrupts import Question


@tool
def ask_user(question: str) -> str:
    """Ask the user something that only they can know, and wait for the reply."""
    return str(interrupt(Question(question)))


ask_user.metadata = {"read_only": True}
