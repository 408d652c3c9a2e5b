"""Says when Cursor's chats are not being read, so that the bridge never looks healthy while showing nothing."""

import logging
from collections.abc import Iterator

from bridge.base.live import Scan
from bridge.cursor.locate import locate
from bridge.daemon.agents.acp.program import is_headless_only
from bridge.daemon.agents.editor.poller import Poller
from bridge.daemon.clock import JUMP
from bridge.daemon.parts import Parts
from bridge.daemon.protocols import Condition
from bridge.daemon.status.problems import Problem, describe_own_fault

log = logging.getLogger(__name__)

UNREAD_NOTICE_SECONDS = 300
UNREAD = "Cursor's chats cannot be read, so nothing is being mirrored. {detail}"
POLL_STUCK = (
    "A look at Cursor's chats has not come back, so nothing is being mirrored. If this stays, restart the bridge."
)
NOT_UNDERSTOOD = (
    "Cursor is writing chats in a way that this bridge does not understand, so threads may be missing messages. "
    "{detail} Update cursor-bridge, and if that does not help, report the output of `cursor-bridge doctor`."
)


class ScanHealth:
    """Keeps how the last scan went, and reports what is wrong with it or with the poller."""

    def __init__(self, parts: Parts, poller: Poller) -> None:
        self._parts, self._poller = parts, poller
        self._last = Scan()
        self._read_at: float | None = None
        self._readable_at = parts.clock.monotonic()
        parts.problems.watch(self._find_problems)

    def record_scan(self, scan: Scan) -> None:
        """Record how a scan went, and log a change of health."""
        if scan.health != self._last.health:
            log.warning("%s", scan.detail or "Cursor's chats can be read again.")
        if scan.health == "ok":
            self._readable_at = self._parts.clock.monotonic()
        self._last = Scan(scan.health, scan.detail, not_understood=scan.not_understood)  # without its views
        self._read_at = self._parts.clock.now()

    def find_condition(self) -> Condition:
        """Return the last scan's health, and whether it is recent enough to rely on."""
        age = self._parts.clock.now() - (self._read_at or 0)
        is_current = self._last.health == "ok" and age < self._parts.settings.sync.poll_interval + JUMP
        return Condition(is_current, self._last.health, self._last.detail, read_at=self._read_at)

    def _is_terminal_only(self) -> bool:
        """Return whether this machine has Cursor's CLI, and has never had its editor."""
        profile = locate(self._parts.settings.cursor.data_path)
        return not profile.user_dir.exists() and any((folder / "chats").is_dir() for folder in profile.agent_dirs)

    def _find_problems(self) -> Iterator[Problem]:
        scan = self._last
        if scan.health != "ok" and not (is_headless_only(self._parts.settings) or self._is_terminal_only()):
            is_lasting = self._parts.clock.monotonic() - self._readable_at > UNREAD_NOTICE_SECONDS
            topic = "unreadable" if is_lasting and self._parts.known.list_followed() else ""
            notice = UNREAD.format(detail=scan.detail)
            yield Problem(scan.detail, topic, notice, stops_mirroring=bool(topic) or scan.health != "locked")
        if scan.not_understood:
            yield Problem(NOT_UNDERSTOOD.format(detail=scan.not_understood), "not_understood", stops_mirroring=True)
        if self._poller.failure:
            yield describe_own_fault(self._poller.failure)
        if self._poller.busy_seconds() > self._parts.timings.no_progress:
            yield Problem(POLL_STUCK)
