"""The Python in a plan: what it may use, and how it is checked and written."""
