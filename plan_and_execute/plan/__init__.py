"""What a plan is: models, references, checks, replies and files. Private; no LangChain."""
