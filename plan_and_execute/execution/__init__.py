"""Carrying out steps: the executor, tool calling and the summarizer. Private."""
