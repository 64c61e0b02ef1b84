"""Reading a model's text: its reasoning, and the one JSON value that it was asked for."""
