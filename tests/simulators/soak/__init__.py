"""Kills the daemon and wakes it from sleep while posts and replies flow, then checks every one of them."""

from tests.simulators.soak.run import Result, Soak

__all__ = ["Result", "Soak"]
