"""What the checks are given, and their results for the terminal, for scripts and for a bug report."""

import platform
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, Self

from bridge.base.redact import redact
from bridge.cli.service.command import is_service_installed
from bridge.daemon.control import ask_status
from bridge.daemon.settings import Settings
from bridge.daemon.settings.draft import ConfigDraft
from bridge.daemon.settings.loading import config_file, fingerprint, load_settings
from bridge.daemon.status.report import Report
from bridge.errors import BridgeError

STATUS_MARKS = {"ok": "✓", "note": "-", "warn": "!", "fail": "✗"}


@dataclass(frozen=True, slots=True)
class Check:
    """The result of one check, with the fix if it found a problem."""

    name: str
    status: Literal["ok", "note", "warn", "fail"]  # a note is no verdict
    detail: str
    fix: str = ""  # empty when there is nothing to fix, or `detail` has said how
    items: tuple[str, ...] = ()  # may name chats, so a bug report leaves them out

    @classmethod
    def failure(cls, name: str, error: BridgeError) -> Self:
        """Make a failed check from an error, whose message reads "cause; fix"."""
        cause, _, fix = str(error).partition("; ")
        return cls(name, "fail", f"{cause.rstrip('.')}.", fix[:1].upper() + fix[1:])

    def lines(self, *, with_items: bool = True) -> str:
        """Format the result for a terminal, redacted."""
        below = [f"- {item}" for item in self.items if with_items]
        if self.fix:
            below.append(f"Fix: {self.fix}")
        return redact(f"\n{'':16}".join([f"{STATUS_MARKS[self.status]} {self.name:13} {self.detail}", *below]))


def has_passed(checks: Sequence[Check]) -> bool:
    """Return whether no check failed. Warnings pass."""
    return all(check.status != "fail" for check in checks)


def as_json(checks: Sequence[Check]) -> dict[str, Any]:
    """Return the results and versions as the object that `doctor --json` prints, redacted."""
    return {
        "ok": has_passed(checks),
        **_versions(),
        "checks": [
            {
                "name": check.name,
                "status": "ok" if check.status == "note" else check.status,  # scripts know only three
                "detail": redact(check.detail),
                "fix": redact(check.fix) or None,
                "items": [redact(item) for item in check.items],
            }
            for check in checks
        ],
    }


def bug_report(checks: Sequence[Check]) -> str:
    """Format the results for pasting into a bug report, with no secret, chat text, chat name or home folder."""
    heading = "cursor-bridge {version}, Python {python}, {platform}".format_map(_versions())
    text = "\n".join([heading, *(check.lines(with_items=False) for check in checks)])
    if Path.home().name:
        text = text.replace(str(Path.home()), "~")
    return f"```\n{text}\n```"


def _versions() -> dict[str, str]:
    return {
        "version": version("cursor-discord-bridge"),
        "python": platform.python_version(),
        "platform": platform.platform(terse=True),
    }


CATCH_UP_SECONDS = 10  # for a running bridge to take in an edit, and to connect again
STATUS_POLL_SECONDS = 0.2


@dataclass
class CheckContext:
    """What the checks need to know. Each fact is fetched once, when a check first asks for it."""

    config: Path | None
    start_seconds: float = 0  # how long to wait for a bridge that has just been started

    @property
    def file(self) -> Path:
        """The absolute path of the config file."""
        return config_file(self.config).absolute()

    @cached_property
    def settings_or_error(self) -> Settings | BridgeError:
        """The settings, or the error that loading them raised."""
        try:
            return load_settings(self.config)
        except BridgeError as error:
            return error

    @property
    def settings(self) -> Settings | None:
        """The settings, or None if they cannot be loaded."""
        return self.settings_or_error if isinstance(self.settings_or_error, Settings) else None

    @property
    def partial_settings(self) -> Settings | None:
        """The settings, even if incomplete: a config that lacks its ids may still say where Cursor is."""
        try:
            return self.settings or ConfigDraft.read(self.config).settings
        except BridgeError:
            return None

    @cached_property
    def report_or_error(self) -> Report | BridgeError:
        """The running bridge's report once it has had a moment to settle, or the error from asking for it."""
        began = time.monotonic()
        while True:
            try:
                answer: Report | BridgeError = require_report()
            except BridgeError as error:
                answer = error
            if time.monotonic() - began >= self._choose_timeout(answer):
                return answer
            time.sleep(STATUS_POLL_SECONDS)

    @property
    def report(self) -> Report | None:
        """The running bridge's report, or None if there is none."""
        return self.report_or_error if isinstance(self.report_or_error, Report) else None

    def is_in_force(self, report: Report) -> bool:
        """Return whether the bridge that sent the report uses these settings."""
        return bool(self.settings and report.config.fingerprint == fingerprint(self.settings))

    def _choose_timeout(self, answer: Report | BridgeError) -> float:
        """Return how long to keep asking for a better answer: longer while the bridge starts or reloads."""
        if not isinstance(answer, Report):
            return self.start_seconds
        reads_this_file = self.settings and answer.config.path == str(self.file)
        is_behind = reads_this_file and not self.is_in_force(answer)
        is_starting = not (answer.connected and answer.last_poll_at)
        return max(self.start_seconds, CATCH_UP_SECONDS) if is_behind or is_starting else 0


def require_report() -> Report:
    """Return the running bridge's report, or raise a BridgeError that says how to start the bridge."""
    report = ask_status()
    if report is None and is_service_installed():
        raise BridgeError(
            "The bridge is not running; `cursor-bridge logs` may say why. Then run `cursor-bridge service restart`."
        )
    if report is None:
        start = "`cursor-bridge run`, or in the background with `cursor-bridge service install`"
        raise BridgeError(f"The bridge is not running; start it with {start}.")
    return report
