"""Keeps each channel's overview current, and signs it off when the bridge stops."""

import asyncio
import contextlib
import logging
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING

import aiohttp
import discord

from bridge.daemon.mirror import overview
from bridge.daemon.status.report import Problem
from bridge.errors import SetupError

if TYPE_CHECKING:
    from bridge.daemon.app import App


log = logging.getLogger(__name__)


CHECK_IN_SECONDS = 600.0
SIGN_OFF_SECONDS = 3


@dataclass(slots=True)
class _OverviewState:
    """What one channel's overview last showed, and when it may be written again."""

    channel_id: int
    hold: str | None = None  # as of the last tick
    agents: str | None = None  # as last written
    written_at: float = 0  # by the wall clock, which alone runs on through sleep
    backoff_until: float = 0


class Overviews:
    """Decides when each channel's overview is written, and what it says."""

    def __init__(self, app: "App") -> None:
        self._app, self._claims = app, app.discord.claims
        self._states = {str(channel_id): _OverviewState(channel_id) for channel_id in app.settings.channel_ids}
        self._workers = app.make_discord_workers("The overview", self._step)
        self._is_stale = True
        self._has_trouble = False
        app.store.listeners.append(self._mark_stale)

    def tick(self, has_trouble: bool) -> None:
        """Wake the overviews that are out of date. Called at each poll, which gathers many changes into one edit."""
        if not self._app.link.is_up:
            return
        is_stale, self._is_stale = self._is_stale or has_trouble != self._has_trouble, False
        self._has_trouble = has_trouble
        for key, state in self._states.items():
            hold = self._app.link.find_hold(state.channel_id)
            if is_stale or hold != state.hold or _is_check_in_due(state) or state.channel_id in self._claims.unsigned:
                self._workers.wake(key)
            state.hold = hold

    async def sign_off(self) -> None:
        """Mark every overview as stopped. If this fails, the missed check-in says as much."""
        await self._workers.close()
        if self._app.link.is_up:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(SIGN_OFF_SECONDS):
                    await asyncio.gather(*map(self._sign_off, self._states.values()))

    async def _sign_off(self, state: _OverviewState) -> None:
        try:
            text = overview.stopped_text(self._claims.signature, self._describe_agents(state), time.time())
            await self._claims.sign_off(state.channel_id, text)
        except (OSError, aiohttp.ClientError, discord.DiscordException) as error:
            log.debug("The overview cannot say that the bridge has stopped: %s", error)

    def _mark_stale(self, _: str) -> None:
        self._is_stale = True

    def _describe_agents(self, state: _OverviewState) -> str:
        if self._app.link.find_hold(state.channel_id):
            return overview.HIDDEN_AGENTS
        here = (each for each in self._app.directory.list_bindings() if each.channel_id == state.channel_id)
        return overview.agents_text(here, self._has_trouble)

    async def _step(self, key: str) -> float | None:
        app, state = self._app, self._states[key]
        if (wait := state.backoff_until - time.monotonic()) > 0:
            return wait
        if state.channel_id in app.link.taken_channels:
            app.problems.clear(f"overview:{key}")
            return None
        if not app.link.is_up or app.link.is_counting(state.channel_id):
            self._is_stale = True
            return None
        agents, now = self._describe_agents(state), time.time()
        is_check_in = _is_check_in_due(state)
        if agents == state.agents and not is_check_in and state.channel_id not in self._claims.unsigned:
            return None
        self._claims.unsigned.discard(state.channel_id)
        state.agents, state.written_at = None, now  # until it is known to be written
        try:
            text = overview.online_text(self._claims.signature, agents, now, now + 1.2 * CHECK_IN_SECONDS)
            await self._claims.write(state.channel_id, text, is_check_in)
        except discord.RateLimited as limit:
            pause = limit.retry_after
        except (SetupError, discord.HTTPException) as error:
            if isinstance(error, discord.HTTPException):
                app.link.check_token(error)
                if error.status >= 500:
                    raise
            problem = f"The overview in <#{key}> cannot be kept current. {getattr(error, 'text', error)}"
            app.problems.set(f"overview:{key}", Problem(problem))
            pause = app.timings.slow_retry
        else:
            app.problems.clear(f"overview:{key}")
            state.agents, pause = agents, app.timings.progress_every
        state.backoff_until = time.monotonic() + pause
        return pause


def _is_check_in_due(state: _OverviewState) -> bool:
    return abs(time.time() - state.written_at) >= CHECK_IN_SECONDS
