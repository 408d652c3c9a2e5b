"""The list of checks that `doctor` runs, and those of the config, Discord and remote hosts."""

import asyncio
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from bridge.cli.doctor.cursor import check_cursor
from bridge.cli.doctor.daemon import (
    check_addons_in_cursor,
    check_config_in_force,
    check_problems,
    check_reach,
    check_routes,
    check_running,
)
from bridge.cli.doctor.exam import CheckContext
from bridge.cli.doctor.headless import check_agent
from bridge.cli.doctor.report import Check
from bridge.cli.doctor.system import check_system
from bridge.cli.doctor.voice import check_voice
from bridge.daemon.agents.remote.installing import find_host_fault
from bridge.daemon.discord.account import Account, BadTokenError, ChannelInfo, look_up_account
from bridge.daemon.discord.audience import EXPOSED, MAKE_PRIVATE
from bridge.errors import BridgeError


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
    check_agent,
    check_system,
    check_voice,
    check_routes,
    check_reach,
)
