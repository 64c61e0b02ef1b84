"""Planners: a task in, a list of steps out."""
