"""The planner: its prompts, its replies and its cache."""
