"""Other agents that run a model's code, as installed, each with the fastest code that we found.

Their programs overlap all that can overlap, by hand, and that includes calls with effects.
"""
