"""`cursor-bridge mcp`, which gives the server in `history/mcp.py` the same privacy rule as Discord has."""

import os
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from bridge.base import paths
from bridge.base.head import ChatHead
from bridge.base.workspace import Worktrees
from bridge.cli import options
from bridge.cursor.database import CursorDatabase, key_range, read_once
from bridge.cursor.decoding import as_text
from bridge.daemon.discord.history.screened import ScreenedChat, SearchScreen
from bridge.daemon.project.privacy import FileRule, allows_chat
from bridge.daemon.project.withholding import is_withheld_file
from bridge.daemon.replies.notes import TakenBack
from bridge.daemon.settings.loading import load_cursor_settings
from bridge.daemon.store.migrations import STORE_MIGRATIONS
from bridge.daemon.store.take_backs import collect_taken_back
from bridge.errors import BridgeError, DatabaseNotFoundError, DatabaseUnreadableError, InvalidConfigError
from bridge.history.full_chat import FullChat

app = typer.Typer(add_completion=False)

NO_EXTRA = (
    "The MCP server needs the `mcp` extra. In cursor-bridge's folder, run `pipx install --force '.[mcp]'` or "
    "`uv tool install --force '.[mcp]'`."
)


class ConfiguredPrivacy:
    """Implements the server's `Privacy` with the config as it is now. With no config, only private files stay."""

    def __init__(self, config: Path | None, data_path: Path | None) -> None:
        settings = load_cursor_settings(config)
        if data_path:
            settings = settings.model_copy(update={"data_path": Path(os.path.abspath(data_path.expanduser()))})
        self._settings, self._taken_back = settings, _read_taken_back()
        self._allows_place = cache(partial(allows_chat, settings))
        self.data_path = settings.data_path
        self.index_filter = SearchScreen(settings, self._taken_back)

    def allows_chat(self, head: ChatHead) -> bool:
        """Return whether `include` and `exclude` let the chat leave."""
        return self._allows_place(head.workspace, head.worktree)

    def allows_file(self, path: str, folder: str) -> bool:
        """Return whether the file is neither private nor excluded."""
        return not is_withheld_file(FileRule(self._settings, folder, Worktrees().find(folder)), path)

    def screen(self, chat: FullChat) -> FullChat:
        """Return the chat without its private and excluded files, and without the words that were taken back."""
        return ScreenedChat(chat, self._settings, self._taken_back)

    def screen_prompt(self, chat_id: str, prompt_id: str, text: str, is_first: bool) -> str:
        """Return a prompt without the words that were taken back in Discord."""
        return self._taken_back.screen_prompt(chat_id, prompt_id, text, is_first)


def _read_taken_back() -> TakenBack:
    """Read from the daemon's store, if there is one, what was edited or deleted in Discord."""

    def read(store: CursorDatabase) -> TakenBack:
        def find_facts(prefix: str) -> dict[str, str]:
            rows = store.rows("SELECT name, value FROM facts WHERE name >= ? AND name < ?", key_range(prefix))
            return {as_text(name).removeprefix(prefix): as_text(value) for name, value in rows}

        with store.snapshot():
            ((version,),) = store.rows("PRAGMA user_version")
            if version > len(STORE_MIGRATIONS):
                raise DatabaseUnreadableError(store.path, "a newer cursor-bridge wrote it")
            return collect_taken_back(find_facts) if version else TakenBack()

    try:
        return read_once(paths.store_file(), read)
    except DatabaseNotFoundError:
        return TakenBack()
    except DatabaseUnreadableError as error:
        raise BridgeError(
            f"Cannot read from {error.path} which words were taken back in Discord ({error.reason}), so no chat is "
            "shown. Run `cursor-bridge run`, which says how to mend that file."
        ) from None


@app.command()
def mcp(
    all_projects: Annotated[bool, typer.Option("--all-projects", help="Cover every project's chats.")] = False,
    workspace: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The project's folder, if it is not the current one.")
    ] = None,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The config file, if it is not in the usual place.")
    ] = None,
    data_path: options.DataPath = None,
) -> None:
    """Let an agent search and read this project's chats, as an MCP server on stdio."""
    if find_spec("mcp") is None:
        raise BridgeError(NO_EXTRA)
    from bridge.history.mcp import HistoryTools, build_server

    folder = os.path.abspath(os.path.expanduser(workspace or "."))
    if not os.path.isdir(folder):
        raise InvalidConfigError("workspace", folder, "a folder that exists")
    load_privacy = partial(ConfiguredPrivacy, config, data_path)
    load_privacy()  # a bad config is reported now, and not only at the first request
    build_server(HistoryTools(folder, all_projects, load_privacy)).run()
