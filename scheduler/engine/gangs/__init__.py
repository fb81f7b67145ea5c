"""Placing the members of a gang together."""
