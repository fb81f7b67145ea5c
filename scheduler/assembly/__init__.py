"""From a configuration to profiles, for every command: finds the plugins, orders them and gives them their args."""

from scheduler.assembly.profiles import Assembly, assemble, build_profiles

__all__ = ["Assembly", "assemble", "build_profiles"]
