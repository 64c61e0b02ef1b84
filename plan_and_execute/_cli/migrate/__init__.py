"""Rewriting the imports of code written for LangChain 0.x. Private."""
