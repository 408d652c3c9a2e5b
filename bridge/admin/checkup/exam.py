"""What the checks of `doctor` and `setup` go by."""

import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from bridge.admin.service import is_service_installed
from bridge.daemon.control import ask_status
from bridge.errors import BridgeError
from bridge.settings import Settings, load_settings
from bridge.settings.draft import Draft
from bridge.settings.loading import config_file, fingerprint
from bridge.status.report import Report

CATCH_UP_SECONDS = 10  # for a running bridge to take in an edit, and to connect again
LOOK_SECONDS = 0.2


@dataclass
class Exam:
    """Each thing is found out once, when a check first asks for it."""

    config: Path | None
    start_seconds: float = 0  # how long to wait for a bridge that has just been started

    @property
    def file(self) -> Path:
        return config_file(self.config).absolute()

    @cached_property
    def loaded(self) -> Settings | BridgeError:
        try:
            return load_settings(self.config)
        except BridgeError as error:
            return error

    @property
    def settings(self) -> Settings | None:
        return self.loaded if isinstance(self.loaded, Settings) else None

    @property
    def unfinished_settings(self) -> Settings | None:
        """A config that lacks its ids may still say where Cursor is."""
        try:
            return self.settings or Draft.read(self.config).settings
        except BridgeError:
            return None

    @cached_property
    def answer(self) -> Report | BridgeError:
        """The running bridge's report, once it has had a moment to settle."""
        began = time.monotonic()
        while True:
            try:
                answer: Report | BridgeError = require_report()
            except BridgeError as error:
                answer = error
            if time.monotonic() - began >= self._find_patience(answer):
                return answer
            time.sleep(LOOK_SECONDS)

    @property
    def report(self) -> Report | None:
        return self.answer if isinstance(self.answer, Report) else None

    def is_in_force(self, report: Report) -> bool:
        return bool(self.settings and report.config and report.config.fingerprint == fingerprint(self.settings))

    def _find_patience(self, answer: Report | BridgeError) -> float:
        if not isinstance(answer, Report):
            return self.start_seconds
        is_behind = self.settings and answer.config and answer.config.path == str(self.file)
        is_behind = is_behind and not self.is_in_force(answer)
        is_starting = not (answer.connected and answer.last_poll_at)
        return max(self.start_seconds, CATCH_UP_SECONDS) if is_behind or is_starting else 0


def require_report() -> Report:
    report = ask_status()
    if report is None and is_service_installed():
        raise BridgeError(
            "The bridge is not running; `cursor-bridge logs` may say why. Then run `cursor-bridge service restart`."
        )
    if report is None:
        start = "`cursor-bridge run`, or in the background with `cursor-bridge service install`"
        raise BridgeError(f"The bridge is not running; start it with {start}.")
    return report
