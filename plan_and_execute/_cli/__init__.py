"""The plan-and-execute command. Private."""
