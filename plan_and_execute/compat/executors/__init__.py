"""Executors: a step in, its result out."""
