"""Keeping runs: in memory, in SQLite and in PostgreSQL."""
