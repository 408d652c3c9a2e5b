"""Follows the config file, so that an edit takes effect with no restart."""

import asyncio
import logging
import time
from collections.abc import Iterator
from pathlib import Path

from bridge.cursor.database import Stamp, file_stamp
from bridge.daemon.logs import hide_in_log
from bridge.daemon.settings import Settings, load_settings
from bridge.daemon.settings.loading import config_file
from bridge.daemon.status.problems import Problem
from bridge.daemon.ticks import wait_for_tick
from bridge.errors import BridgeError, SetupError

log = logging.getLogger(__name__)

LOOK_SECONDS = 1.0
SETTLE_SECONDS = 0.3  # half of a file can be a valid config, and lack the `exclude`
RETRY_SECONDS = 60  # for what is no fault of the file, such as a locked keyring
REFUSED = "The edited config is not in use, so the earlier settings still apply. {fault}"


class ConfigWatch:
    """`path` is as `load_settings` takes it."""

    def __init__(self, path: Path | None) -> None:
        self._path, self.file = path, config_file(path).absolute()
        self._stamp: Stamp | None = None  # so the first look reads the file, which may have changed since the start
        self._retry_at = float("inf")
        self._fault: str | None = None

    async def await_change(self, current: Settings) -> Settings:
        """The next valid settings that differ from these."""
        while True:
            await wait_for_tick(min(current.sync.poll_interval, LOOK_SECONDS))
            stamp = file_stamp(self.file)
            if stamp == self._stamp and time.monotonic() < self._retry_at:
                continue
            await asyncio.sleep(SETTLE_SECONDS)
            if file_stamp(self.file) == stamp and (edited := await self._load(stamp)) and edited != current:
                hide_in_log(edited.discord.token.get_secret_value())
                return edited

    async def _load(self, stamp: Stamp) -> Settings | None:
        self._stamp, self._retry_at = stamp, float("inf")
        try:
            settings = await asyncio.to_thread(load_settings, self._path)
        except (BridgeError, OSError) as error:
            if not isinstance(error, SetupError):
                self._retry_at = time.monotonic() + RETRY_SECONDS
            self.refuse(error)
            return None
        self._fault = None
        return settings if file_stamp(self.file) == stamp else None

    def refuse(self, error: Exception) -> None:
        """Report that the file is not in use, until it is edited again."""
        if (fault := REFUSED.format(fault=error)) != self._fault:
            log.warning("%s", fault)
        self._fault = fault

    def find_problems(self) -> Iterator[Problem]:
        if self._fault:
            yield Problem(self._fault, "config")
