"""A Discord on loopback, REST and gateway, that an unchanged discord.py connects to. See docs/dev/testing.md."""

from bridge.demo.discord.clock import LoopbackClock
from bridge.demo.discord.faults import Fault, Request
from bridge.demo.discord.model import (
    Attachment,
    Change,
    Channel,
    File,
    Interaction,
    LoopbackMessage,
    Permission,
    Thread,
    User,
)
from bridge.demo.discord.refusals import Refusal
from bridge.demo.discord.server import LoopbackDiscord

__all__ = [
    "Attachment",
    "Change",
    "Channel",
    "Fault",
    "File",
    "Interaction",
    "LoopbackClock",
    "LoopbackDiscord",
    "LoopbackMessage",
    "Permission",
    "Refusal",
    "Request",
    "Thread",
    "User",
]
