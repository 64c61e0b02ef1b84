"""Benchmarks on AgentDojo (Debenedetti et al., 2024), whose tasks, tools and checks they use."""
