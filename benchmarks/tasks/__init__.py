"""Small tasks for a real model. They look up, filter, compare, branch and have effects.

The tasks, their data and their answers are model-written, and the data is invented, so that a
model cannot know an answer without the tools. The held-out sets were fixed before any tuning.
"""
