"""Plan-and-execute agents for LangChain."""
