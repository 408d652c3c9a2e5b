"""A remote host behind a real OpenSSH server on loopback, with its own keys, config and home folder.

    async with open_ssh_host(rig) as host:
        await host.install()  # before `rig.start`
        chat = rig.cursor.new_chat(host.workspace, "Train")
        await host.hooks.prompt(chat, "Go")  # Cursor's hooks, as they run over there

The rig's PATH gets an `ssh` that is the real one with `-F`, since `ssh` finds the user's own files whatever HOME says.
"""

import asyncio
import getpass
import os
import shlex
import socket
import tomllib
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from bridge.demo.cursor import Hooks
from tests.daemon.agents.remote.far_machine import FarMachine
from tests.needs import program

SERVER_CONFIG = """
HostKey {folder}/host_key
AuthorizedKeysFile {folder}/authorized_keys
StrictModes no
UsePAM no
PermitUserRC no
PermitRootLogin yes
PasswordAuthentication yes
SetEnv HOME={home} ZDOTDIR={home}
ForceCommand {folder}/login
"""
CLIENT_CONFIG = """
Host *
    HostName 127.0.0.1
    Port {port}
    User {user}
    HostKeyAlias far
    IdentityFile {folder}/user_key
    IdentitiesOnly yes
    IdentityAgent none
    UserKnownHostsFile {folder}/known_hosts
    GlobalKnownHostsFile /dev/null
    # As some users have it, and as would spoil a relay.
    RequestTTY force
    RemoteCommand tmux attach
"""
LOGIN = r"""#!/bin/sh
cd "$HOME"
printf 'Welcome \377\n{"kind": "gone"}\nNo newline after this: '
echo 'bash: warning: setlocale: cannot change locale' >&2
PATH="$HOME/bin" exec /bin/sh -c "$SSH_ORIGINAL_COMMAND"
"""


class SshHost(FarMachine):
    """Each connection gets an `sshd -i`, through a wire that a test can cut."""

    def __init__(self, rig, name):
        super().__init__(rig.home / name, name)
        self._rig, self._folder = rig, rig.home / f"{name}-ssh"
        self.hooks = Hooks(home=self.home)
        self.authorized_keys = self._folder / "authorized_keys"
        self.logins = 0
        self.cuts_at_size = float("inf")  # so that a long reply can be lost just as it crosses
        self._is_reachable, self._era, self._sessions = True, 0, set()

    async def install(self, *options):
        """`cursor-bridge install --host`, whose entry the rig then keeps in its config."""
        config = self._rig.write_config()
        code, out, err = await self._rig.run("install", "--host", self.name, "--config", str(config), *options)
        assert code == 0, err
        self._rig.config["hosts"] = tomllib.loads(config.read_text())["hosts"]
        return out

    async def until_connected(self):
        async def is_connected():
            rows = (await self._rig.status()).get("addons", [])
            return any(row["name"] == f"host {self.name}" and row["ok"] for row in rows)

        await self._rig.discord.until(is_connected, 60)

    def cut(self):
        """As when a laptop sleeps: nothing is closed, and nothing arrives. New connections fail until `mend`."""
        self._is_reachable, self._era = False, self._era + 1

    def mend(self):
        self._is_reachable = True

    async def _start(self, stack):
        folder, self._sshd = self._folder, program("/usr/sbin/sshd")
        (folder / "bin").mkdir(parents=True)
        if os.getuid() == 0:
            Path("/run/sshd").mkdir(mode=0o755, exist_ok=True)  # which its service would make, and only root needs
        for key in ("host_key", "user_key"):
            options = "-q", "-t", "ed25519", "-N", "", "-f", folder / key
            assert await (await asyncio.create_subprocess_exec(program("ssh-keygen"), *options)).wait() == 0
        self.authorized_keys.write_text((folder / "user_key.pub").read_text())
        (folder / "known_hosts").write_text(f"far {(folder / 'host_key.pub').read_text()}")
        server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        stack.push_async_callback(self._stop, server)
        port = server.sockets[0].getsockname()[1]
        (folder / "server").write_text(SERVER_CONFIG.format(folder=folder, home=self.home))
        (folder / "client").write_text(CLIENT_CONFIG.format(folder=folder, port=port, user=getpass.getuser()))
        ssh = shlex.join([program("ssh"), "-F", str(folder / "client")])
        for name, script in (("login", LOGIN), ("bin/ssh", f'#!/bin/sh\nexec {ssh} "$@"\n')):
            (folder / name).write_text(script)
            (folder / name).chmod(0o700)
        self._rig.env["PATH"] = os.pathsep.join(filter(None, [str(folder / "bin"), self._rig.env.get("PATH")]))
        await stack.enter_async_context(self.hooks)

    async def _stop(self, server):
        server.close()
        for session in self._sessions:
            session.cancel()
        await asyncio.gather(*self._sessions, return_exceptions=True)

    def _accept(self, reader, writer):
        if self._is_reachable:
            self.logins += 1
            self._sessions.add(asyncio.create_task(self._serve(reader, writer, self._era)))
        else:
            writer.close()

    async def _serve(self, reader, writer, era):
        ours, theirs = socket.socketpair()
        with theirs:
            options = "-i", "-f", self._folder / "server", "-E", self._folder / "log"
            sshd = await asyncio.create_subprocess_exec(self._sshd, *options, stdin=theirs, stdout=theirs)
        far_reader, far_writer = await asyncio.open_connection(sock=ours)
        try:
            await asyncio.gather(self._carry(reader, far_writer, era), self._carry(far_reader, writer, era))
        finally:
            writer.close()
            far_writer.close()
            await sshd.wait()

    async def _carry(self, source, target, era):
        with suppress(OSError):
            while data := await source.read(2**16):
                if len(data) >= self.cuts_at_size:
                    self.cuts_at_size = float("inf")
                    self.cut()
                if era == self._era:
                    target.write(data)
                    await target.drain()
        if era == self._era:
            target.close()
        else:
            await asyncio.Future()


@asynccontextmanager
async def open_ssh_host(rig, name="gpu-box"):
    host = SshHost(rig, name)
    async with AsyncExitStack() as stack:
        await host._start(stack)
        yield host
