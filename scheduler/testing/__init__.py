"""For testing plugins without a cluster. The names listed here are public; the modules behind them are not."""

from scheduler.testing.harness import Harness, Outcome
from scheduler.testing.objects import make_node, make_pod

__all__ = ["Harness", "Outcome", "make_node", "make_pod"]
