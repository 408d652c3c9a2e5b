"""Worktrees as Cursor makes them, with the real git, and chats that run in them.

folder = add_worktree(rig.home / "code/shop", rig.home, "fix-cart")
chat = new_worktree_chat(rig.cursor, folder, name="Fix the cart")
"""

import os
import subprocess
from pathlib import Path

from bridge.demo.cursor import rows
from bridge.demo.cursor.chat import ScriptedChat
from bridge.demo.cursor.editor import ScriptedCursor


def run_git(folder: Path, *arguments: str) -> None:
    author = ("-c", "user.name=Dev", "-c", "user.email=dev@example.com")
    environment = {"PATH": os.environ.get("PATH") or os.defpath, "GIT_CONFIG_NOSYSTEM": "1"}
    subprocess.run(["git", *author, "-C", folder, *arguments], check=True, capture_output=True, env=environment)


def add_worktree(repository: Path, home: Path, branch: str, name: str = "zz99") -> Path:
    """Under `~/.cursor/worktrees`. The repository is made if there is none."""
    if not (repository / ".git").exists():
        repository.mkdir(parents=True, exist_ok=True)
        run_git(repository, "init")
        run_git(repository, "commit", "--allow-empty", "--message=Begin")
    folder = home / ".cursor" / "worktrees" / repository.name / name
    run_git(repository, "worktree", "add", "-b", branch, str(folder))
    return folder


def new_worktree_chat(
    cursor: ScriptedCursor, folder: Path | str, name: str | None = None, recorded_repository: Path | str | None = None
) -> ScriptedChat:
    """With `recorded_repository` it is a chat of the Agents window, and otherwise of a window opened on the folder."""
    with cursor.batch():
        chat = cursor.new_chat(str(folder), name)
        if recorded_repository:
            chat.root["agentLocation"] = chat.head["agentLocation"] = {
                "type": "worktree",
                "environment": rows.workspace_identifier(str(folder)),
                "worktreePath": rows.uri(str(folder))["path"],
                "sourceRepoRootPath": str(recorded_repository),
            }
    return chat
