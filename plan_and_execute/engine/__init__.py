"""The run as a pure state machine, and the drivers that wait and call for it. Private."""
