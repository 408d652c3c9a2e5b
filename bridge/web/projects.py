"""Chats grouped by project, under names that tell the projects apart."""

import re
from collections import Counter

from bridge.export.text import place_name, project_name
from bridge.history.types import Session


class Projects:
    """The projects come in the order of their first chats."""

    def __init__(self, sessions: list[Session]) -> None:
        self.sessions = sessions
        self.chats: dict[str | None, list[Session]] = {}
        for session in sessions:
            self.chats.setdefault(session.project, []).append(session)
        self._hints = _hints([workspace for workspace in self.chats if workspace])

    def name(self, workspace: str | None, branch: str | None = None) -> str:
        """The folder's name, and where another project has the same one, what sets this one apart."""
        hint = self._hints.get(workspace or "")
        return f"{place_name(workspace, branch)} ({hint})" if hint else place_name(workspace, branch)


def _hints(workspaces: list[str]) -> dict[str, str]:
    """For each project with a namesake, the nearest folder or host above it that sets it apart, or else its path."""
    names = Counter(map(project_name, workspaces))
    above = {workspace: _levels_above(workspace) for workspace in workspaces if names[project_name(workspace)] > 1}
    uses = Counter(level for levels in above.values() for level in levels)
    return {
        workspace: next((level[-1] for level in levels if uses[level] == 1), workspace)
        for workspace, levels in above.items()
    }


def _levels_above(workspace: str) -> list[tuple[str, int, str]]:
    """The project's name, with how far up each folder is and what it is called."""
    folders = re.findall(r"[^/\\]+", workspace)[-2::-1]
    return [(project_name(workspace), height, folder) for height, folder in enumerate(folders)]
