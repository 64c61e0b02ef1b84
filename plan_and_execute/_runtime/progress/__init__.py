"""Showing a run as it happens, and saving a report of it."""
