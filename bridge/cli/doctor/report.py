"""What `doctor` found, for the terminal, for scripts and for a bug report."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, Self

from bridge.base.redact import redact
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
