"""Reads and validates the configuration file. Flags and variables are in `settings`."""

from scheduler.config.condition_taints import ConditionTaints, TaintRule
from scheduler.config.errors import FieldPath, InputError, Place, Problem
from scheduler.config.kube_scheduler import (
    ClientConnection,
    ExtenderConfig,
    LeaderElection,
    ProfileConfig,
    SchedulerConfig,
)
from scheduler.config.load import Config, load_config

__all__ = [
    "ClientConnection",
    "ConditionTaints",
    "Config",
    "ExtenderConfig",
    "FieldPath",
    "InputError",
    "LeaderElection",
    "Place",
    "Problem",
    "ProfileConfig",
    "SchedulerConfig",
    "TaintRule",
    "load_config",
]
