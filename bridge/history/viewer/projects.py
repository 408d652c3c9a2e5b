"""Chats grouped by project, under names that tell the projects apart."""

import re
from collections import Counter

from bridge.history.export.text import place_name, project_name
from bridge.history.types import Session


class Projects:
    """Sessions by project. The projects come in the order of their first chats."""

    def __init__(self, sessions: list[Session]) -> None:
        self.sessions = sessions
        self.chats: dict[str | None, list[Session]] = {}
        for session in sessions:
            self.chats.setdefault(session.project, []).append(session)
        self._hints = _hints([workspace for workspace in self.chats if workspace])

    def name(self, workspace: str | None, branch: str | None = None) -> str:
        """Return a project's name, and where another has the same one, what sets this one apart."""
        hint = self._hints.get(workspace or "")
        return f"{place_name(workspace, branch)} ({hint})" if hint else place_name(workspace, branch)


def _hints(workspaces: list[str]) -> dict[str, str]:
    """Map each project that shares its name to the nearest folder or host that sets it apart, or else to its path."""
    names = Counter(map(project_name, workspaces))
    above = {workspace: _levels_above(workspace) for workspace in workspaces if names[project_name(workspace)] > 1}
    uses = Counter(level for levels in above.values() for level in levels)
    return {
        workspace: next((level[-1] for level in levels if uses[level] == 1), workspace)
        for workspace, levels in above.items()
    }


def _levels_above(workspace: str) -> list[tuple[str, int, str]]:
    """List the folders above a project, nearest first, each as the project's name, its height and its own name."""
    folders = re.findall(r"[^/\\]+", workspace)[-2::-1]
    return [(project_name(workspace), height, folder) for height, folder in enumerate(folders)]
