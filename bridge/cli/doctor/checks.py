"""What `doctor` and `setup` check: each thing that the bridge depends on, how it stands, and the fix."""

import asyncio
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from bridge.base.model import ChatView
from bridge.cli.doctor.daemon import (
    check_addons_in_cursor,
    check_config_in_force,
    check_problems,
    check_reach,
    check_routes,
    check_running,
)
from bridge.cli.doctor.report import Check, CheckContext
from bridge.cli.service.command import is_service_installed
from bridge.cursor.database import CursorDatabase
from bridge.cursor.heads import last_active, split_chat_list
from bridge.cursor.layouts.lists import build_header_query, read_global_list, read_workspace_list
from bridge.cursor.locate import DATABASE, Profile, locate
from bridge.cursor.roots import CHUNK_PREFIX
from bridge.cursor.watch.reader import LiveReader
from bridge.daemon import login_shell
from bridge.daemon.agents.acp.handshake import Handshake, try_agent
from bridge.daemon.agents.acp.roster import has_only_other_agents, is_headless_only, read_roster
from bridge.daemon.agents.editor.hooks.config_file import hooks_installed
from bridge.daemon.agents.remote.installing import find_host_fault
from bridge.daemon.control import ask_daemon
from bridge.daemon.discord.account import EXPOSED, MAKE_PRIVATE, Account, BadTokenError, ChannelInfo, look_up_account
from bridge.daemon.machine import DIALOG_SECONDS, ask_for_folders
from bridge.daemon.project.privacy import allows_chat
from bridge.daemon.replies.voice.transcriber import find_voice_obstacle, has_extra
from bridge.daemon.settings import Settings
from bridge.daemon.wording import counted
from bridge.daemon.workers import Timings
from bridge.errors import BridgeError

SAMPLED_CHATS = 20  # of the latest chats, which are the ones that today's Cursor wrote
UPDATE_ADVICE = (
    "Update cursor-bridge. If that does not help, report it with the output of `cursor-bridge doctor --live`."
)
FIX_BY_HEALTH = {
    "locked": "Try again in a moment.",
    "unreadable": "Check that the file is yours, and restart Cursor, which restores a damaged one.",
}


def check_cursor(context: CheckContext) -> Iterator[Check]:
    """Check that Cursor's data is found, that its latest chats can be read, and that the filters let some through."""
    settings = context.partial_settings
    if settings and has_only_other_agents(settings):
        return
    if settings and is_headless_only(settings):
        yield Check("cursor", "note", "Cursor's editor has no data here, so every chat will be headless.")
        return
    data_path = settings.cursor.data_path if settings else None
    with closing(LiveReader(data_path)) as reader:
        scan = reader.scan({})
        if scan.health != "ok":
            yield Check("cursor", "fail", scan.detail, FIX_BY_HEALTH.get(scan.health, ""))
            return
        yield Check("cursor", "ok", f"Found in {reader.user_dir()}. Layouts: {describe_layouts(settings)}.")
        chats = [head for head in scan.heads if not head.is_draft and not head.is_subagent]
        views = [reader.view(head.id) for head in sorted(chats, key=last_active, reverse=True)[:SAMPLED_CHATS]]
    readable = sum(map(_is_readable, views))
    count = f"{len(chats)} found; {readable} of the latest {len(views)} can be read."
    if not chats:
        yield Check("chats", "warn", "Cursor has no chats yet.", "Send a prompt. If it has some, set cursor.data_path.")
    elif readable < len(views):
        yield Check("chats", "warn" if readable else "fail", count, UPDATE_ADVICE)
    else:
        yield Check("chats", "ok", count)
    if chats and settings and (settings.cursor.include or settings.cursor.exclude):
        mirrored = sum(allows_chat(settings.cursor, chat.workspace, chat.worktree) for chat in chats)
        fix = "" if mirrored else "Check cursor.include and cursor.exclude, or choose again with `cursor-bridge setup`."
        yield Check(
            "workspaces", "ok" if mirrored else "warn", f"{mirrored} of {len(chats)} chats may be mirrored.", fix
        )


def describe_layouts(settings: Settings | None) -> str:
    """Return the storage layouts that the profile uses, as text for the user."""
    return ", ".join(_detect_layouts(locate(settings.cursor.data_path if settings else None))) or "none yet"


def _is_readable(view: ChatView | None) -> bool:
    if view is None or view.is_partial:
        return False
    bubbles = [entry.bubble for entry in view.entries if entry.bubble]
    return not view.entries or any(bubble.text or bubble.thinking or bubble.tools for bubble in bubbles)


def _detect_layouts(profile: Profile) -> Iterator[str]:
    for path in profile.workspace_storage.glob(f"*/{DATABASE}"):
        with suppress(BridgeError), CursorDatabase(path, 0.1) as database:
            if read_workspace_list(database):
                yield "C (a list per workspace)"
                break
    with suppress(BridgeError), CursorDatabase(profile.global_db) as database:
        if split_chat_list(read_global_list(database)):
            yield "D (one global list)"
        if build_header_query(database):
            yield "E (a table of chats)"
        if database.names(CHUNK_PREFIX, 1):
            yield "F (message order in chunks)"


WITH_AGENT = "/new and Continue can start it, with no editor."
WITHOUT_AGENT = "A chat that is out of reach can go on only in an open editor window."


def check_agents(context: CheckContext) -> Iterator[Check]:
    """Try the default agent, and each other that is installed or in the config, with a real handshake."""
    if not (settings := context.settings):
        return
    roster = read_roster(settings)
    configured = [name for name, agent in roster.agents.items() if agent.section]
    names = list(dict.fromkeys([roster.default, *roster.installed, *configured]))

    async def try_all() -> list[Handshake]:
        return await asyncio.gather(*(try_agent(roster.agents[name], Timings().agent_start) for name in names))

    for name, handshake in zip(names, asyncio.run(try_all()), strict=True):
        title = "headless" if name == roster.default else f"agent {name}"
        if not roster.installed and not configured and not settings.headless.agent:
            yield Check(title, "warn", WITHOUT_AGENT, handshake.fault)
        elif name not in roster.installed:
            yield Check(title, "fail", f"`{name}` cannot be started.", handshake.fault)
        elif handshake.is_signed_out:
            yield Check(title, "warn", f"`{name}` is not signed in.", handshake.sign_in)
        elif handshake.fault:
            yield Check(title, "warn", f"`{name}` did not begin a session.", handshake.fault)
        else:
            # Some makes begin a session while signed out, and refuse only its first prompt.
            began = f"`{name}` began a session, and offers {counted(handshake.models, 'model')}."
            yield Check(title, "ok", f"{began} {WITH_AGENT}", items=(f"If it asks to sign in: {handshake.sign_in}",))


SOME_CLOSED = "Agents cannot work in every folder."
GIT_BASH = "Cursor's CLI, if started from Git Bash, gives its hooks to the wrong shell, and they block every prompt."
AVOID_GIT_BASH = "Start `agent` from PowerShell, or with `env -u MSYSTEM agent`. The bridge's own agents are safe."


def check_system(context: CheckContext) -> Iterator[Check]:
    """Check the shell, and the folders that macOS guards."""
    yield from check_shell(context)
    if context.report and (closed := find_closed_folders(is_running=True)):
        yield Check("folders", "warn", SOME_CLOSED, closed)


def check_shell(context: CheckContext) -> Iterator[Check]:
    """Name the Git Bash trap on Windows, and elsewhere a login shell that the service cannot read."""
    if sys.platform == "win32":
        if "MSYSTEM" in os.environ:
            yield Check("shell", "warn", f"This is Git Bash. {GIT_BASH}", AVOID_GIT_BASH)
        elif hooks_installed():
            yield Check("shell", "note", f"{GIT_BASH} {AVOID_GIT_BASH}")
    elif context.settings and is_service_installed():
        try:
            login_shell.read_login_shell(os.environ, login_shell.TIMEOUT_SECONDS)
        except BridgeError as error:
            yield Check("shell", "warn", str(error), login_shell.FIX)


def find_closed_folders(is_running: bool) -> str | None:
    """Have macOS ask for its guarded folders, and return what is still to be allowed.

    A service has permissions of its own. A bridge that is yet to run in this terminal will have the terminal's.
    """
    if sys.platform != "darwin":
        return None
    if not is_running:
        return ask_for_folders()
    answer = ask_daemon("folders", timeout=DIALOG_SECONDS + 5)
    if answer is None or "error" in answer:
        return "The bridge did not say which folders it may read. Run `cursor-bridge service restart`."
    return answer.get("lacking")


def check_voice(context: CheckContext) -> Iterator[Check]:
    """Check that voice notes can be transcribed."""
    if not (settings := context.settings):
        return
    model = settings.voice.model
    if (obstacle := find_voice_obstacle(model)) is None:
        yield Check("voice", "ok", f"Voice notes are transcribed on this machine, by the model {model}.")
    elif has_extra():
        yield Check("voice", "warn", "Voice notes are refused.", obstacle)
    else:
        yield Check("voice", "note", obstacle)


def check_all(config: Path | None) -> Iterator[Check]:
    """Run every check and yield its results. A failure skips only the checks that depend on it."""
    context = CheckContext(config)
    for check in CHECKS:
        yield from check(context)


def _check_config(context: CheckContext) -> Iterator[Check]:
    if isinstance(context.settings_or_error, BridgeError):
        yield Check.failure("config", context.settings_or_error)
    else:
        yield Check("config", "ok", f"Read from {context.file if context.file.exists() else 'the environment'}.")


def _check_discord(context: CheckContext) -> Iterator[Check]:
    """Check the token, the intent and each configured channel against Discord."""
    if not (settings := context.settings):
        return
    try:
        account = look_up_account(settings.discord.token, settings.discord.api_url, settings.discord.allowed_user_ids)
    except BridgeError as error:
        yield Check.failure("token" if isinstance(error, BadTokenError) else "discord", error)
        return
    yield Check("token", "ok", f"Discord knows the bot as {account.bot_name}.")
    if account.reads_messages:
        yield Check("intent", "ok", "Message Content Intent is on.")
    else:
        fix = f"Switch it on, and save: {account.bot_page}"
        yield Check("intent", "fail", "Message Content Intent is off, so the bridge cannot connect.", fix)
    if account.has_interactions_url:
        fix = "Clear Interactions Endpoint URL on the application's General Information page."
        yield Check("commands", "fail", "Discord sends this bot's commands and buttons elsewhere.", fix)
    if not account.servers:
        yield Check("channel", "fail", "The bot is in no server.", f"Invite it: {account.invite_url}")
        return
    channels = {channel.id: channel for channel in account.channels}
    for channel_id in settings.channel_ids:
        if channel_id in channels:
            yield from _check_channel(channels[channel_id], account, settings.discord.allow_public_channel)
        else:
            yield Check(
                "channel",
                "fail",
                f"The bot sees no text or forum channel with the id {channel_id}.",
                "Add the bot under Edit Channel > Permissions, or pick another channel with `cursor-bridge setup`.",
            )


def _check_channel(channel: ChannelInfo, account: Account, allows_public: bool) -> Iterator[Check]:
    """Check the bot's permissions in a channel, and who can read it."""
    if channel.missing:
        detail = f"The bot lacks {', '.join(channel.missing)} in {channel.label}."
        yield Check("permissions", "fail", detail, f"Either {account.grant_advice}")
    elif channel.missing_recommended:
        detail = f"The bot works in {channel.label}, but lacks {' and '.join(channel.missing_recommended)}."
        yield Check("permissions", "warn", detail, f"Allow that for its role, or invite it again: {account.invite_url}")
    else:
        yield Check("permissions", "ok", f"The bot has all that it needs in {channel.label}.")
    if channel.is_public and not channel.has_strangers:
        yield Check("readers", "ok", f"Only allowed users are on the server, so nobody else can read {channel.label}.")
    elif channel.is_public and allows_public:
        detail = f"Everyone on the server can read {channel.label}, as `allow_public_channel` permits."
        yield Check("readers", "ok", detail)
    elif channel.is_public:
        yield Check("readers", "fail", EXPOSED.format(channel=channel.label), MAKE_PRIVATE)
    else:
        readers = ", ".join(["the server's owner and administrators", *channel.readers])
        yield Check("readers", "ok", f"{channel.label} is private. Besides allowed users, it is open to {readers}.")
    if channel.shut_out:
        yield Check(
            "users",
            "warn",
            f"These allowed users cannot see {channel.label}: {', '.join(map(str, channel.shut_out))}.",
            "Add them to the server and the channel, or correct allowed_user_ids.",
        )


def _check_hosts(context: CheckContext) -> Iterator[Check]:
    """Try each remote host from here, unless a bridge is running, which reports on its own relays."""
    hosts = context.settings.hosts if context.settings and not context.report else ()

    async def inspect_all() -> list[str | None]:
        return await asyncio.gather(*(find_host_fault(host.name, host.command) for host in hosts))

    for host, fault in zip(hosts, asyncio.run(inspect_all()), strict=True):
        name = f"host {host.name}"
        if fault:
            yield Check.failure(name, BridgeError(fault))
        else:
            yield Check(name, "ok", "Reached, and it has the hooks.")


CHECKS: tuple[Callable[[CheckContext], Iterable[Check]], ...] = (
    _check_config,
    check_cursor,
    _check_discord,
    check_running,
    check_config_in_force,
    check_problems,
    check_addons_in_cursor,
    _check_hosts,
    check_agents,
    check_system,
    check_voice,
    check_routes,
    check_reach,
)
