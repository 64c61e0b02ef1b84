"""Doing what the engine decides: waiting, calling tools, saving, and showing progress."""
