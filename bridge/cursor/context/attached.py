"""What was sent along with a prompt.

Cursor has kept the same things in a bubble's `context`, beside it, and in a `messageRequestContext:` row.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from bridge.cursor.context.types import (
    Attachment,
    Commit,
    Context,
    Excerpt,
    File,
    Folder,
    Image,
    Link,
    McpServer,
    MessageContext,
    PullRequest,
    Rule,
    Selection,
)
from bridge.cursor.decoding import array, first_string, record, string
from bridge.cursor.uris import from_uri

T = TypeVar("T")
Row = dict[str, Any]

_PATH = ("relativeWorkspacePath", "relativePath", "directoryRelativeWorkspacePath", "fullPath", "path", "filename")
_FENCED = re.compile(r"```[^\n]*\n(.*?)\n?```\s*", re.DOTALL)


def read_context(rows: Iterable[Row]) -> tuple[MessageContext, list[Rule], list[McpServer]]:
    places = [place for row in rows for place in (row, record(row.get("context"))) if place]

    def items(keys: str, bare: str = "path") -> Iterator[Row]:
        """`bare` is what an item means when it is only a string."""
        for key in keys.split():
            for item in (item for place in places for item in array(place.get(key))):
                if isinstance(item, dict | str):
                    yield item if isinstance(item, dict) else {bare: item}

    files = [*map(_file, items("fileSelections selections attachedCodeChunks attachedFileCodeChunksMetadataOnly"))]
    folders = map(_folder, items("attachedFoldersListDirResults folderSelections attachedFolders attachedFoldersNew"))
    commits = map(_commit, items("commits selectedCommits gitDiffs", "sha"))
    rules = _distinct(map(_rule, items("cursorRules")), lambda rule: rule.path)
    servers = _distinct(map(_server, items("mcpDescriptors", "name")), lambda server: server.name)
    files.sort(key=lambda file: file.content is None)
    context = MessageContext(
        files=_distinct(files, lambda file: file.path and (file.path, repr(file.selection))),
        folders=_distinct(folders, lambda folder: folder.path),
        images=[*map(_image, items("selectedImages"))] or [*map(_image, items("images"))],
        web_links=links(items("externalLinks", "url")),
        git_commits=_distinct(commits, lambda commit: commit.sha or commit.diff),
        pull_requests=_distinct(
            map(_pull_request, items("pullRequests selectedPullRequests", "url")),
            lambda request: request.number or request.url or request.title,
        ),
        terminal_selections=_distinct(map(_excerpt, items("terminalSelections terminalFiles")), _excerpt_key),
        quotes=_distinct(map(_excerpt, items("quotes", "text")), _excerpt_key),
        docs=links(items("selectedDocs documentationSelections docsReferences", "name")),
        rules=[rule.path for rule in rules],
        mcp_servers=[server.name for server in servers],
    )
    return context, rules, servers


def attachments(context: Context) -> list[Attachment]:
    return [
        *(Attachment("file", file.path) for file in context.files),
        *(Attachment("folder", folder.path) for folder in context.folders),
        *(Attachment("image", image.path or "") for image in context.images),
        *(Attachment("link", link.url or link.title or "") for link in context.web_links),
        *(Attachment("commit", commit.sha or "") for commit in context.git_commits),
        *(Attachment("pullRequest", request.title or request.url or "") for request in context.pull_requests),
        *(Attachment("terminal", item.title or "") for item in context.terminal_selections),
        *(Attachment("quote", item.title or "") for item in context.quotes),
        *(Attachment("doc", link.title or link.url or "") for link in context.docs),
    ]


def links(rows: Iterable[Row]) -> list[Link]:
    found = (Link(string(row.get("url")) or None, first_string(row, ("title", "name")) or None) for row in rows)
    return _distinct(found, lambda link: link.url or link.title)


def path_of(row: Row) -> str:
    return from_uri(row.get("uri")) or first_string(row, _PATH)


def whole(value: object) -> int | None:
    """A count, a size or a line number."""
    return (
        round(value) if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 1e15 else None
    )


def _distinct(items: Iterable[T], key: Callable[[T], object]) -> list[T]:
    """The first of each key. An item with no key says nothing."""
    found: dict[object, T] = {}
    for item in items:
        if name := key(item):
            found.setdefault(name, item)
    return list(found.values())


def _text(row: Row) -> str:
    text = first_string(row, ("rawText", "content", "contents", "markdown"))
    if not text and (fenced := _FENCED.fullmatch(text := string(row.get("text")))):
        return fenced[1]
    return text or "\n".join(map(string, array(row.get("lines"))))


def _file(row: Row) -> File:
    span = record(row.get("range"))
    start = whole(span.get("selectionStartLineNumber") or span.get("startLineNumber") or row.get("startLineNumber"))
    end = whole(span.get("positionLineNumber") or span.get("endLineNumber"))
    if start and not end and array(row.get("lines")):
        end = start + len(row["lines"]) - 1
    selection = Selection(min(start, end), max(start, end)) if start and end else None  # it can be dragged upward
    return File(path_of(row), _text(row) or None, selection)


def _folder(row: Row) -> Folder:
    entries = (string(entry) or string(record(entry).get("name")) for entry in array(row.get("files")))
    return Folder(path_of(row), list(filter(None, entries)))


def _image(row: Row) -> Image:
    size = record(row.get("dimension"))
    return Image(path_of(row) or None, whole(size.get("width")), whole(size.get("height")))


def _commit(row: Row) -> Commit:
    return Commit(*(string(row.get(key)) or None for key in ("sha", "message", "diff")))


def _pull_request(row: Row) -> PullRequest:
    title, url, body = (first_string(row, keys) or None for keys in (("title",), ("url",), ("body", "description")))
    return PullRequest(whole(row.get("number")), title, url, body)


def _excerpt(row: Row) -> Excerpt:
    return Excerpt(_text(row), first_string(row, ("title", "name", *_PATH)) or None)


def _excerpt_key(excerpt: Excerpt) -> str | None:
    return excerpt.text or excerpt.title


def _rule(row: Row) -> Rule:
    return Rule(path_of(row) or string(row.get("name")), first_string(row, ("body", "content")) or None)


def _server(row: Row) -> McpServer:
    server_id = first_string(row, ("serverIdentifier", "serverId", "id"))
    name = first_string(row, ("serverName", "name")) or server_id
    tools = (string(tool) or first_string(record(tool), ("toolName", "name")) for tool in array(row.get("tools")))
    return McpServer(server_id or name, name, tools=list(filter(None, tools)))
