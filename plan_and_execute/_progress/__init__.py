"""Showing a run as it happens, on a terminal or in a notebook, and saving its report."""
