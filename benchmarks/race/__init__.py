"""The race against `create_agent` and `langchain-experimental`, on a simulated model."""
