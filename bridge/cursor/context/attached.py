"""What was sent along with a prompt.

Cursor has kept the same things in a bubble's `context`, beside it, and in a `messageRequestContext:` row.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from bridge.cursor.context.types import (
    AttachedContext,
    AttachedFile,
    AttachedText,
    AttachmentLabel,
    Commit,
    Folder,
    Image,
    McpServer,
    MessageContext,
    PullRequest,
    Rule,
    Selection,
    WebLink,
)
from bridge.cursor.decoding import array, first_string, from_uri, record, string

T = TypeVar("T")
Row = dict[str, Any]

_PATH = ("relativeWorkspacePath", "relativePath", "directoryRelativeWorkspacePath", "fullPath", "path", "filename")
_FENCED = re.compile(r"```[^\n]*\n(.*?)\n?```\s*", re.DOTALL)


def read_context(rows: Iterable[Row]) -> tuple[MessageContext, list[Rule], list[McpServer]]:
    """Return the attachments, rules and MCP servers that a prompt's rows hold."""
    places = [place for row in rows for place in (row, record(row.get("context"))) if place]

    def items(keys: str, bare: str = "path") -> Iterator[Row]:
        """Yield the items under each of the space-separated keys. One that is only a string becomes `{bare: item}`."""
        for key in keys.split():
            for item in (item for place in places for item in array(place.get(key))):
                if isinstance(item, dict | str):
                    yield item if isinstance(item, dict) else {bare: item}

    files = [*map(_read_file, items("fileSelections selections attachedCodeChunks attachedFileCodeChunksMetadataOnly"))]
    folders = map(
        _read_folder, items("attachedFoldersListDirResults folderSelections attachedFolders attachedFoldersNew")
    )
    commits = map(_read_commit, items("commits selectedCommits gitDiffs", "sha"))
    rules = _distinct(map(_read_rule, items("cursorRules")), lambda rule: rule.path)
    servers = _distinct(map(_read_server, items("mcpDescriptors", "name")), lambda server: server.name)
    files.sort(key=lambda file: file.content is None)
    context = MessageContext(
        files=_distinct(files, lambda file: file.path and (file.path, repr(file.selection))),
        folders=_distinct(folders, lambda folder: folder.path),
        images=[*map(_read_image, items("selectedImages"))] or [*map(_read_image, items("images"))],
        web_links=read_links(items("externalLinks", "url")),
        git_commits=_distinct(commits, lambda commit: commit.sha or commit.diff),
        pull_requests=_distinct(
            map(_read_pull_request, items("pullRequests selectedPullRequests", "url")),
            lambda request: request.number or request.url or request.title,
        ),
        terminal_selections=_distinct(map(_read_excerpt, items("terminalSelections terminalFiles")), _excerpt_key),
        quotes=_distinct(map(_read_excerpt, items("quotes", "text")), _excerpt_key),
        docs=read_links(items("selectedDocs documentationSelections docsReferences", "name")),
        rules=[rule.path for rule in rules],
        mcp_servers=[server.name for server in servers],
    )
    return context, rules, servers


def attachments(context: AttachedContext) -> list[AttachmentLabel]:
    """Return a type and a name for each attached item."""
    return [
        *(AttachmentLabel("file", file.path) for file in context.files),
        *(AttachmentLabel("folder", folder.path) for folder in context.folders),
        *(AttachmentLabel("image", image.path or "") for image in context.images),
        *(AttachmentLabel("link", link.url or link.title or "") for link in context.web_links),
        *(AttachmentLabel("commit", commit.sha or "") for commit in context.git_commits),
        *(AttachmentLabel("pullRequest", request.title or request.url or "") for request in context.pull_requests),
        *(AttachmentLabel("terminal", item.title or "") for item in context.terminal_selections),
        *(AttachmentLabel("quote", item.title or "") for item in context.quotes),
        *(AttachmentLabel("doc", link.title or link.url or "") for link in context.docs),
    ]


def read_links(rows: Iterable[Row]) -> list[WebLink]:
    """Return the distinct links in those rows."""
    found = (WebLink(string(row.get("url")) or None, first_string(row, ("title", "name")) or None) for row in rows)
    return _distinct(found, lambda link: link.url or link.title)


def path_of(row: Row) -> str:
    """Return the path that a row names, under whichever key, or ""."""
    return from_uri(row.get("uri")) or first_string(row, _PATH)


def as_count(value: object) -> int | None:
    """Return the value as a count, size or line number, or None if it cannot be one."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return round(value) if 0 <= value < 1e15 else None


def _distinct(items: Iterable[T], key: Callable[[T], object]) -> list[T]:
    """Keep the first item of each key, and drop those with an empty key."""
    found: dict[object, T] = {}
    for item in items:
        if name := key(item):
            found.setdefault(name, item)
    return list(found.values())


def _read_text(row: Row) -> str:
    if text := first_string(row, ("rawText", "content", "contents", "markdown")):
        return text
    text = string(row.get("text"))
    if fenced := _FENCED.fullmatch(text):
        return fenced[1]
    return text or "\n".join(map(string, array(row.get("lines"))))


def _read_file(row: Row) -> AttachedFile:
    span = record(row.get("range"))
    start = as_count(span.get("selectionStartLineNumber") or span.get("startLineNumber") or row.get("startLineNumber"))
    end = as_count(span.get("positionLineNumber") or span.get("endLineNumber"))
    if start and not end and array(row.get("lines")):
        end = start + len(row["lines"]) - 1
    selection = Selection(min(start, end), max(start, end)) if start and end else None  # it can be dragged upward
    return AttachedFile(path_of(row), _read_text(row) or None, selection)


def _read_folder(row: Row) -> Folder:
    entries = (string(entry) or string(record(entry).get("name")) for entry in array(row.get("files")))
    return Folder(path_of(row), list(filter(None, entries)))


def _read_image(row: Row) -> Image:
    size = record(row.get("dimension"))
    return Image(path_of(row) or None, as_count(size.get("width")), as_count(size.get("height")))


def _read_commit(row: Row) -> Commit:
    return Commit(*(string(row.get(key)) or None for key in ("sha", "message", "diff")))


def _read_pull_request(row: Row) -> PullRequest:
    title, url, body = (first_string(row, keys) or None for keys in (("title",), ("url",), ("body", "description")))
    return PullRequest(as_count(row.get("number")), title, url, body)


def _read_excerpt(row: Row) -> AttachedText:
    return AttachedText(_read_text(row), first_string(row, ("title", "name", *_PATH)) or None)


def _excerpt_key(excerpt: AttachedText) -> str | None:
    return excerpt.text or excerpt.title


def _read_rule(row: Row) -> Rule:
    return Rule(path_of(row) or string(row.get("name")), first_string(row, ("body", "content")) or None)


def _read_server(row: Row) -> McpServer:
    server_id = first_string(row, ("serverIdentifier", "serverId", "id"))
    name = first_string(row, ("serverName", "name")) or server_id
    tools = (string(tool) or first_string(record(tool), ("toolName", "name")) for tool in array(row.get("tools")))
    return McpServer(server_id or name, name, tools=list(filter(None, tools)))
