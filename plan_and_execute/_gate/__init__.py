"""The gate that every tool call passes, and the middleware around it."""
