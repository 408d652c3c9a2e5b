"""Which project a user means by a folder or a name."""

import os
from collections.abc import Collection

from bridge.cursor.uris import from_uri, identity, is_absolute
from bridge.errors import InvalidConfigError


def resolve_project(given: str, projects: Collection[str]) -> str:
    """The first that fits: a project's folder, a project's name in any case, or any folder inside a project.

    With none, it is the folder itself, in which a list finds no chats.
    """
    expanded = os.path.expanduser(given)
    folder = expanded if is_absolute(expanded) else os.path.abspath(expanded)
    spelled = {project: spellings(project) for project in projects}
    wanted = spellings(folder)
    if any(wanted & known for known in spelled.values()):
        return folder
    named = sorted(project for project in projects if _has_name(project, given))
    if len({min(spelled[project]) for project in named}) > 1:
        raise InvalidConfigError("workspace", given, f"one project, so give its path ({', '.join(named)})")
    if named:
        return named[0]
    is_folder = is_absolute(expanded) or os.path.isdir(folder)  # a misspelt name is not a folder of the project here
    around = [project for project, known in spelled.items() if is_folder and _is_inside(wanted, known)]
    return max(around, key=len, default=folder)


def spellings(place: str) -> set[str]:
    """Two places are one if they share any of these."""
    is_local = place.startswith("/") and "\0" not in place
    return {identity(place), os.path.realpath(place)} if is_local else {identity(place)}


def _with_slashes(place: str) -> str:
    return place.replace("\\", "/").rstrip("/")


def _has_name(project: str, name: str) -> bool:
    """Its last folder, or more of the end of its path."""
    path, end = _with_slashes(from_uri(project) or project).casefold(), f"/{_with_slashes(name).casefold()}"
    return path.endswith((end, f"{end}.code-workspace"))


def _is_inside(folder: set[str], project: set[str]) -> bool:
    return any(_with_slashes(inner).startswith(_with_slashes(outer) + "/") for inner in folder for outer in project)
