"""The client for kube-scheduler's HTTP extenders. It deals in JSON and names, and knows nothing of the cycle."""

from scheduler.extenders.client import Extender, Victims
from scheduler.extenders.transport import ExtenderError

__all__ = ["Extender", "ExtenderError", "Victims"]
