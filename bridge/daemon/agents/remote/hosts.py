"""Gives the rest of the daemon its remote hosts, by workspace."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial

from bridge.base.head import ChatHead
from bridge.base.workspace import Workspace
from bridge.daemon.agents.remote.connection import (
    HostError,
    find_host_name,
    format_install_command,
    match_host_name,
    normalize_host_name,
)
from bridge.daemon.agents.remote.host import DaemonAccess, HookHandler, Host
from bridge.daemon.settings import HostSettings
from bridge.daemon.status.report import Problem
from bridge.daemon.workers import Clock

RECHECK_TIMEOUT = 2.0  # for which a report waits to be up to date

NOT_ADDED = "This chat's project is on a remote host that the bridge has not been given; run `{install}`."
NO_HOST = "This chat's project is in a kind of remote place that the bridge cannot reach."

# Takes a file's name and content to a host, and returns its path there.
FileUploader = Callable[[str, bytes], Awaitable[str]]


class Hosts:
    """Every configured host. They last through a change of the config."""

    def __init__(self, handle_hook: HookHandler, clock: Clock) -> None:
        self._daemon = DaemonAccess(handle_hook, clock)
        self._by_name: dict[str, Host] = {}

    def __iter__(self) -> Iterator[Host]:
        return iter(self._by_name.values())

    async def follow(
        self,
        wanted: Sequence[HostSettings],
        find_head: Callable[[str], ChatHead],
        list_steered: Callable[[], list[str]],
    ) -> None:
        """Connect to the `wanted` hosts, and drop any other. A host whose entry is unchanged keeps its relay."""
        self._daemon.find_workspace = lambda chat_id: find_head(chat_id).workspace
        self._daemon.list_steered = list_steered
        await self._drop([host for host in self if host.settings not in wanted])
        for each in wanted:
            if each.name not in self._by_name:
                self._by_name[each.name] = Host(each, self._daemon, partial(self._owns, each.name))

    async def aclose(self) -> None:
        """Disconnect from every host."""
        await self._drop(list(self))

    def find_missing(self, workspace: str, steering: bool) -> str | None:
        """Say what keeps a remote workspace's hooks, or its steering hook, from reaching us, or return None."""
        host = self.find(workspace)
        return host.find_missing(steering) if host else _explain_no_host(workspace)

    def is_expected(self, workspace: str | None) -> bool:
        """Return whether a hook that waits on the workspace's host may be on its way back."""
        host = self.find(workspace)
        return host is not None and host.is_expected

    async def confirm(self, workspace: str | None) -> str | None:
        """Ping a workspace's host, with the chats that are asked to stop. Return why it did not answer, or None."""
        try:
            if host := self.find(workspace):
                await host.confirm()
        except HostError as error:
            return str(error)
        return None

    def require(self, workspace: str | None) -> Host:
        """Return a remote workspace's host. Raises HostError if it has not been added."""
        if host := self.find(workspace):
            return host
        raise HostError(_explain_no_host(workspace))

    def find_uploader(self, workspace: str | None) -> FileUploader | None:
        """Return a function that copies a file to a workspace's host, or raises HostError.

        None for a local workspace.
        """

        async def upload(name: str, content: bytes) -> str:
            return await self.require(workspace).put_file(name, content)

        return upload if workspace and Workspace(workspace).is_remote else None

    async def recheck(self) -> None:
        """Check every host's state now, waiting only briefly."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(RECHECK_TIMEOUT):
                await asyncio.gather(*(host.recheck() for host in self))

    def find_problems(self) -> Iterator[Problem]:
        """Yield a problem for each fault of each host."""
        return (Problem(fault) for host in self for fault in host.list_faults())

    def find(self, workspace: str | None) -> Host | None:
        """Return a workspace's host, or None if it is local or its host has not been added."""
        full_name = find_host_name(workspace)
        name = full_name and match_host_name(full_name, self._by_name)
        return self._by_name[name] if name else None

    def _owns(self, name: str, workspace: str) -> bool:
        host = self.find(workspace)
        return host is not None and host.name == name

    async def _drop(self, hosts: list[Host]) -> None:
        await asyncio.gather(*(self._by_name.pop(host.name).close() for host in hosts))


def _explain_no_host(workspace: str | None) -> str:
    full_name = find_host_name(workspace)
    return NOT_ADDED.format(install=format_install_command(normalize_host_name(full_name))) if full_name else NO_HOST
