"""Running code in pydantic-monty, which has a process of its own and no way out but us."""
