"""Writing plans: the planner, its prompts and its cache. Private."""
