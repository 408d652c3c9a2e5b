"""A Discord on loopback, REST and gateway, that an unchanged discord.py connects to. See docs/testing.md."""

from bridge.testing.discord.clock import Clock
from bridge.testing.discord.faults import Fault, Request
from bridge.testing.discord.model import (
    Attachment,
    Change,
    Channel,
    File,
    Interaction,
    Message,
    Permission,
    Thread,
    User,
)
from bridge.testing.discord.refusals import Refusal
from bridge.testing.discord.server import LoopbackDiscord

__all__ = [
    "Attachment",
    "Change",
    "Channel",
    "Clock",
    "Fault",
    "File",
    "Interaction",
    "LoopbackDiscord",
    "Message",
    "Permission",
    "Refusal",
    "Request",
    "Thread",
    "User",
]
