"""Chats grouped by project, under names that tell the projects apart."""

import re
from collections import Counter
from collections.abc import Iterable

from bridge.export.text import project_name
from bridge.history.types import Session


class Projects:
    """Both the projects and their chats come in order of last activity."""

    def __init__(self, sessions: Iterable[Session]) -> None:
        self.chats: dict[str | None, list[Session]] = {}
        for session in sorted(sessions, key=_last_active, reverse=True):
            self.chats.setdefault(session.workspace, []).append(session)
        self._hints = _hints([workspace for workspace in self.chats if workspace])

    def name(self, workspace: str | None) -> str:
        """The folder's name, and where another project has the same one, what sets this one apart."""
        hint = self._hints.get(workspace or "")
        return f"{project_name(workspace)} ({hint})" if hint else project_name(workspace)


def _last_active(session: Session) -> float:
    moment = session.metadata.last_modified or session.timestamp
    return moment.timestamp() if moment else 0


def _hints(workspaces: list[str]) -> dict[str, str]:
    """For each project with a namesake, the nearest folder or host above it that no namesake has, or else its path."""
    above = {workspace: re.findall(r"[^/\\]+", workspace)[:-1] for workspace in workspaces}
    names = Counter(map(project_name, workspaces))
    uses = Counter((project_name(workspace), part) for workspace, parts in above.items() for part in set(parts))
    return {
        workspace: next((part for part in reversed(parts) if uses[project_name(workspace), part] == 1), workspace)
        for workspace, parts in above.items()
        if names[project_name(workspace)] > 1
    }
