"""A chat's project is closed, and another with the same folder name is open."""

from types import SimpleNamespace

import pytest

from bridge.daemon.agents.editor.companion import Companion, EditorWindow
from bridge.daemon.agents.paste.desktop.protocol import DesktopError, DesktopWindow
from bridge.daemon.agents.paste.input import PasteTarget

LOCAL, REMOTE = "/home/dev/shop", "vscode-remote://ssh-remote%2Bbox/srv/shop"


class CompanionIn(Companion):
    def __init__(self, *workspaces):
        super().__init__()
        self._workspaces = workspaces

    async def windows(self, is_wanted=None):
        return [EditorWindow(each, (), (), SimpleNamespace()) for each in self._workspaces]


async def find_windows(chats, workspace, title, companion):
    target = await PasteTarget.at(chats.add(workspace=workspace), chats, companion)
    return target.candidates([DesktopWindow("1", title, True)])


async def test_a_window_that_the_companion_knows_as_another_projects_is_not_pasted_into(chats):
    with pytest.raises(DesktopError, match="another project called shop"):
        await find_windows(chats, LOCAL, "shop - Cursor", CompanionIn("/home/dev/review/shop"))


async def test_a_window_that_has_yet_to_load_the_companion_is_still_found_by_its_title(chats):
    assert await find_windows(chats, LOCAL, "shop - Cursor", CompanionIn("/home/dev/blog", None))


@pytest.mark.parametrize(
    ("workspace", "title"),
    [
        (LOCAL, "a.py - shop [SSH: box] - Cursor"),
        (LOCAL, "shop (Workspace) [WSL: Ubuntu] - Cursor"),
        (LOCAL, "a.py — shop [Dev Container: Node]"),
        (REMOTE, "a.py - shop - Cursor"),
        (REMOTE, "[id].tsx - shop - Cursor"),
    ],
)
async def test_without_the_companion_a_local_and_a_remote_project_are_told_apart(chats, workspace, title):
    with pytest.raises(DesktopError, match="No Cursor editor window shows shop"):
        await find_windows(chats, workspace, title, Companion())


@pytest.mark.parametrize(
    ("workspace", "title"),
    [
        (LOCAL, "[id].tsx - shop - Cursor"),
        (LOCAL, "a.py — shop [Superuser]"),
        (REMOTE, "a.py - shop [SSH: box] - Cursor"),
    ],
)
async def test_a_projects_own_window_is_found_by_its_title(chats, workspace, title):
    assert await find_windows(chats, workspace, title, Companion())
