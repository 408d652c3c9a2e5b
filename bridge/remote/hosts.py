"""Every configured host, as the rest of the daemon sees them. They last through a change of the config."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial

from bridge.clock import Clock
from bridge.model import ChatHead
from bridge.problems import Problem
from bridge.remote.connection import HostError, spell_install
from bridge.remote.gate import HookHandler, Listener
from bridge.remote.host import Host
from bridge.remote.names import choose_name, name_host, tidy_name
from bridge.settings.schema import HostSettings
from bridge.workspace import Workspace

LOOK_SECONDS = 2.0  # for which a report waits to be up to date

NOT_ADDED = "This chat's project is on a remote host that the bridge has not been given; run `{install}`."
NO_HOST = "This chat's project is in a kind of remote place that the bridge cannot reach."

Courier = Callable[[str, bytes], Awaitable[str]]  # takes a file's name and content to a host, and gives its path there


class Hosts:
    def __init__(self, handle_hook: HookHandler, clock: Clock) -> None:
        self._listener = Listener(handle_hook, clock)
        self._by_name: dict[str, Host] = {}

    def __iter__(self) -> Iterator[Host]:
        return iter(self._by_name.values())

    async def follow(
        self,
        wanted: Sequence[HostSettings],
        find_head: Callable[[str], ChatHead],
        list_steered: Callable[[], list[str]],
    ) -> None:
        """Go by these settings from now on. A host whose entry is unchanged keeps its relay."""
        self._listener.find_workspace = lambda chat_id: find_head(chat_id).workspace
        self._listener.list_steered = list_steered
        await self._drop([host for host in self if host.settings not in wanted])
        for each in wanted:
            if each.name not in self._by_name:
                self._by_name[each.name] = Host(each, self._listener, partial(self._owns, each.name))

    async def aclose(self) -> None:
        await self._drop(list(self))

    def find_missing(self, workspace: str, steering: bool) -> str | None:
        """What keeps the hooks of a remote workspace, or its steering hook, from being heard."""
        host = self._find(workspace)
        return host.find_missing(steering) if host else _explain_no_host(workspace)

    def is_expected(self, workspace: str | None) -> bool:
        """Whether a hook that waits there may be on its way back."""
        host = self._find(workspace)
        return host is not None and host.is_expected

    async def confirm(self, workspace: str | None) -> str | None:
        """Have a workspace's host answer now, and tell it which chats are asked to stop. Returns why it did not."""
        try:
            if host := self._find(workspace):
                await host.confirm()
        except HostError as error:
            return str(error)
        return None

    def require(self, workspace: str | None) -> Host:
        """Return a remote workspace's host. Raises HostError if it has not been added."""
        if host := self._find(workspace):
            return host
        raise HostError(_explain_no_host(workspace))

    def find_courier(self, workspace: str | None) -> Courier | None:
        """None for a workspace on this machine. A courier raises HostError."""

        async def carry(name: str, content: bytes) -> str:
            return await self.require(workspace).put_file(name, content)

        return carry if workspace and Workspace(workspace).is_remote else None

    async def look_again(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LOOK_SECONDS):
                await asyncio.gather(*(host.look_again() for host in self))

    def find_problems(self) -> Iterator[Problem]:
        return (Problem(fault) for host in self for fault in host.list_faults())

    def _find(self, workspace: str | None) -> Host | None:
        full_name = name_host(workspace)
        return self._by_name[name] if full_name and (name := choose_name(full_name, self._by_name)) else None

    def _owns(self, name: str, workspace: str) -> bool:
        host = self._find(workspace)
        return host is not None and host.name == name

    async def _drop(self, hosts: list[Host]) -> None:
        await asyncio.gather(*(self._by_name.pop(host.name).close() for host in hosts))


def _explain_no_host(workspace: str | None) -> str:
    full_name = name_host(workspace)
    return NOT_ADDED.format(install=spell_install(tidy_name(full_name))) if full_name else NO_HOST
