"""Rules, MCP servers and Cursor's version as they are on disk today, which is not how they were when a chat ran."""

import logging
import os
import re
import stat
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

from bridge.cursor.context.types import McpServer, Rule
from bridge.cursor.database import read_once
from bridge.cursor.decoding import ANYTHING, array, as_text, decode, encodable, record, string
from bridge.cursor.layouts.transcripts import slug
from bridge.cursor.locate import DATABASE, Profile, children
from bridge.errors import DatabaseNotFoundError, DatabaseUnreadableError

log = logging.getLogger(__name__)


MAX_TEXT_BYTES = 256_000


def read_text(path: str | Path, largest: int = MAX_TEXT_BYTES) -> tuple[str | None, str | None]:
    """Return a UTF-8 file's text and None, or else None and why it was skipped."""
    # A network path would make Windows send the user's credentials to a host of the chat's choosing.
    if not os.path.isabs(path) or str(path).replace("\\", "/").startswith("//"):
        return None, "not on this machine"
    try:
        found = os.stat(path)
        if not stat.S_ISREG(found.st_mode):  # opening a pipe would hang
            return None, "not a regular file"
        if found.st_size > largest:
            return None, "too large"
        if str(path).endswith((".vscdb", ".vscdb-wal", ".vscdb-shm")):  # closing one would drop SQLite's locks
            return None, "binary"
        with open(path, "rb") as file:
            data = file.read(found.st_size)
        return (None, "binary") if b"\0" in data else (data.decode("utf-8-sig"), None)
    except UnicodeDecodeError:
        return None, "binary"
    except (FileNotFoundError, NotADirectoryError):
        return None, "gone"
    except (OSError, ValueError):
        return None, "unreadable"


PERSONAL_RULES = "User rules"
_MAX_RULES = 200
_RULE_SUFFIXES = (".mdc", ".md")
_NOT_JSON = re.compile(r'("(?>(?:[^"\\]|\\.)*)")|//[^\n]*|/\*.*?(?:\*/|\Z)|,(?=\s*+[}\]])', re.DOTALL)


class WorkspaceConfig:
    """One workspace's settings, each read at its first use."""

    def __init__(self, profile: Profile, workspace: str | None, workspace_id: str | None) -> None:
        self._profile, self._workspace, self._workspace_id = profile, workspace, workspace_id
        is_local = workspace and os.path.isabs(workspace) and not workspace.startswith(("\\\\", "//"))
        self._folder = Path(workspace) if workspace and is_local and "\0" not in workspace else None

    @cached_property
    def rules(self) -> list[Rule]:
        """The project's rule files, then the user's personal rules."""
        found = []
        for path in islice(self._rule_files(), _MAX_RULES):
            # A cloned project could link a "rule" to a key of the user's.
            is_rule = os.path.realpath(path).endswith((*_RULE_SUFFIXES, ".cursorrules"))
            content, note = read_text(path) if is_rule else (None, "links to something else")
            found.append(Rule(encodable(str(path)), content, source="disk", note=note))
        stored = _read_setting(self._profile.global_db, "aicontext.personalContext")
        quoted = decode(stored, ANYTHING)
        if personal := (quoted if isinstance(quoted, str) else as_text(stored)).strip():
            found.append(Rule(PERSONAL_RULES, personal, scope="user", source="disk"))
        return found

    def _rule_files(self) -> Iterator[Path]:
        if self._folder:
            yield from filter(os.path.lexists, (self._folder / "AGENTS.md", self._folder / ".cursorrules"))
            for folder, inner, names in os.walk(self._folder / ".cursor" / "rules"):
                inner.sort()
                yield from (Path(folder, name) for name in sorted(names) if name.endswith(_RULE_SUFFIXES))

    @cached_property
    def servers(self) -> list[McpServer]:
        """The configured MCP servers, with their tools.

        Only names are taken: a server's command, address, `env` and `headers` can all hold secrets.
        """
        own = f"project-0-{self._folder.name}-" if self._folder else "project-0-"
        files = [("user-", folder / "mcp.json") for folder in reversed(self._profile.agent_dirs)]
        files += [(own, self._folder / ".cursor" / "mcp.json")] if self._folder else []
        found: dict[str, McpServer] = {}
        for prefix, path in files:
            for name, settings in record(read_lenient_json(path).get("mcpServers")).items():
                found[name] = McpServer(prefix + name, name, not record(settings).get("disabled"), source="disk")
        # This list also has extensions' servers. It keeps removed ones and other projects', so the files overrule it.
        overruled = ("project-", *(prefix for prefix, path in files if os.path.exists(path)))
        for server_id in _read_names(self._profile.global_db, "mcpService.knownServerIds"):
            if not server_id.startswith(overruled):
                name = server_id.removeprefix("user-")
                found.setdefault(name, McpServer(server_id, name, True, source="disk"))
        disabled: set[str] = set()
        if self._workspace_id in children(self._profile.workspace_storage):
            path = self._profile.workspace_storage / str(self._workspace_id) / DATABASE
            disabled = {name.partition("::")[0] for name in _read_names(path, "cursor/disabledMcpServers")}
        for server in found.values():
            server.enabled = server.enabled and disabled.isdisjoint((server.id, server.name))
            server.tools = self._tools(server.id)
        return list(found.values())

    def _tools(self, server_id: str) -> list[str]:
        """Return the tools that a server has offered, for each of which Cursor keeps a file."""
        return [
            encodable(name.removesuffix(".json"))
            for folder in self._descriptions
            if server_id in children(folder)
            for name in children(folder / server_id / "tools")
            if name.endswith(".json")
        ]

    @cached_property
    def _descriptions(self) -> list[Path]:
        projects = (folder / "projects" for folder in self._profile.agent_dirs)
        wanted = slug(self._workspace or "")
        return [folder / name / "mcps" for folder in projects for name in children(folder) if slug(name) == wanted]


def cursor_version() -> str | None:
    """Return the version of the Cursor that is installed here, if it is in a usual place."""
    places = [f"{root}/Applications/Cursor.app/Contents/Resources" for root in ("", Path.home())]
    places += [f"{root}/resources" for root in ("/usr/share/cursor", "/opt/cursor", "/opt/Cursor")]
    places += [f"{os.environ.get('LOCALAPPDATA')}/Programs/cursor/resources"]
    places += [f"{os.environ.get('PROGRAMFILES')}/cursor/resources"]
    versions = (string(read_lenient_json(Path(place, "app", "package.json")).get("version")) for place in places)
    return next(filter(None, versions), None)


def read_lenient_json(path: Path) -> dict[str, object]:
    """Read a JSON object that may have comments and trailing commas. Return {} if it cannot be read."""
    return record(to_plain_json(read_text(path)[0] or ""))


def to_plain_json(text: str) -> str:
    """Return JSON without its comments and trailing commas."""
    for _ in range(2):  # a comment can stand between a comma and its bracket
        text = _NOT_JSON.sub(lambda found: found[1] or "", text)
    return text


def _read_setting(path: Path, key: str) -> bytes:
    try:
        return read_once(path, lambda database: database.item(key)) or b""
    except DatabaseNotFoundError:
        return b""
    except DatabaseUnreadableError as error:
        log.warning("Skipping a setting. %s", error)
        return b""


def _read_names(path: Path, key: str) -> list[str]:
    return list(filter(None, map(string, array(decode(_read_setting(path, key), ANYTHING)))))
