"""Turns node conditions into taints."""

from scheduler.taints.controller import TaintController

__all__ = ["TaintController"]
