"""Answers from the scheduling core with no daemon: explain and simulate."""
