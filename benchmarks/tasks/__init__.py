"""Small tasks for a real model: look-ups, then one or two sums.

The tasks, their data and their answers are model-written, and the data is invented, so that a
model cannot know an answer without the tools. The tool sets were split before any tuning.
"""
