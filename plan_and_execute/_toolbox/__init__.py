"""The user's tools: what each takes and gives, and how it is invoked."""
