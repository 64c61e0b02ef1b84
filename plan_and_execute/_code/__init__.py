"""Running a plan's Python in the evaluator."""
