"""Python in plans: reading it, checking it, cutting it into steps, and readying it to run."""
