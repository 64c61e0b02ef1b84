"""Language models: choosing one, talking to it, and reading its tool calls."""
