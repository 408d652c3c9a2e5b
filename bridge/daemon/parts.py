"""What a source or route is built from."""

from dataclasses import dataclass

from bridge.daemon.agents.acp.agents import HeadlessAgents
from bridge.daemon.agents.editor.companion import Companion
from bridge.daemon.agents.editor.disk import EditorDisk
from bridge.daemon.agents.editor.hooks.server import HookServer
from bridge.daemon.agents.remote.hosts import Hosts
from bridge.daemon.protocols import KnownChats
from bridge.daemon.settings import Settings
from bridge.daemon.status.problems import Problems
from bridge.daemon.timings import Timings
from bridge.daemon.workers import Clock, SleepWatch


@dataclass(frozen=True, slots=True)
class Parts:
    settings: Settings
    timings: Timings
    clock: Clock
    sleep: SleepWatch
    problems: Problems
    known: KnownChats
    # The ways to an agent, which a source and a route may share.
    disk: EditorDisk
    hooks: HookServer
    companion: Companion
    headless: HeadlessAgents
    hosts: Hosts
