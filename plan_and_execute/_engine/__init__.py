"""Deciding what a run does next. Nothing here does I/O or reads a clock."""
