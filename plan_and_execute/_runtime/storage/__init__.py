"""Saved runs: an append-only journal in a SQL database. Private."""
