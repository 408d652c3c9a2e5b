"""What a source or route is built from."""

from dataclasses import dataclass

from bridge.clock import Clock, SleepWatch
from bridge.editor.disk import EditorDisk
from bridge.editor.hook_server import HookServer
from bridge.editor.windows import Companion
from bridge.headless.agents import HeadlessAgents
from bridge.ports import KnownChats
from bridge.problems import Problems
from bridge.remote.hosts import Hosts
from bridge.settings import Settings
from bridge.sync.timings import Timings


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
