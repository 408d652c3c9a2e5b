"""Which project a user means by a folder or a name."""

import os
from collections.abc import Collection

from bridge.base.workspace import Workspace
from bridge.errors import InvalidConfigError


def resolve_project(given: str, projects: Collection[str], worktrees: Collection[str | None] = ()) -> str:
    """Return the project that `given` means: by its folder, else its name in any case, else a folder inside it.

    With none, it is the folder itself, in which a list finds no chats. A name that a repository shares with some of
    the `worktrees` among the projects means the repository.
    """
    expanded = os.path.expanduser(given)
    is_absolute = Workspace(expanded).is_absolute
    folder = Workspace(expanded if is_absolute else os.path.abspath(expanded))
    if any(folder.leads_to(Workspace(project)) for project in projects):
        return folder.spelling
    named = sorted(project for project in projects if not is_absolute and Workspace(project).has_name(given))
    named = [project for project in named if project not in worktrees] or named
    if not all(Workspace(project).leads_to(Workspace(named[0])) for project in named):
        raise InvalidConfigError("workspace", given, f"one project, so give its path ({', '.join(named)})")
    if named:
        return named[0]
    is_folder = is_absolute or os.path.isdir(folder.spelling)  # a misspelt name is not a folder of the project here
    around = [project for project in projects if is_folder and Workspace(project).holds(folder)]
    return max(around, key=len, default=folder.spelling)
