"""Bounds on the work that plugins do outside an attempt, where nothing else limits it."""

MAX_HINT_RULES = 32
"""A hint runs for every event. A pod with more rules than this is woken untested, and its backoff bounds the cost."""
