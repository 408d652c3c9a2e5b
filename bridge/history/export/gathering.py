"""What the export's header gathers from the messages as they pass."""

import msgspec

from bridge.cursor.context.files import read_text
from bridge.cursor.context.types import AttachedContext, AttachedFile, FullMessage
from bridge.cursor.uris import in_workspace
from bridge.history.changed_files import ChangedFiles
from bridge.history.export.document import ExportSummary
from bridge.history.export.scrub import Scrubber
from bridge.history.window import estimate_tokens

MAX_ATTACHED_TEXT = 8_000_000  # characters of attached files in the header


class Totals:
    """A chat's running totals: tokens, models, subagents, calls and changes."""

    def __init__(self, workspace: str | None) -> None:
        self.tokens: int | None = None
        self.models: dict[str, None] = {}
        self.subagent_ids: list[str] = []
        self.spent = (0, 0, 0)
        self._files = ChangedFiles(workspace)
        self._added = self._removed = self._calls = self._searches = 0

    def add(self, message: FullMessage) -> None:
        """Add a message to the totals."""
        if message.token_count:
            self.tokens = (self.tokens or 0) + message.token_count.input + message.token_count.output
        tokens = estimate_tokens(message)
        asked = tokens.pop("Prompts", 0) + tokens.pop("Attachments", 0)
        said = tokens.pop("Replies", 0) + tokens.pop("Thinking")
        self.spent = (self.spent[0] + asked, self.spent[1] + said, self.spent[2] + sum(tokens.values()))
        if message.model:
            self.models[message.model.name] = None
        self._calls += len(message.tool_calls)
        self._searches += len(message.web_searches)
        self.subagent_ids += [call.subagent_id for call in message.tool_calls if call.subagent_id]
        for change in message.code_changes:
            if change.accepted is not False:
                self._files.add(change)
                self._added += change.lines_added or 0
                self._removed += change.lines_removed or 0

    def summary(self) -> ExportSummary:
        """Return the totals as the export's summary."""
        fates = list(self._files.fates().values())
        modified, created, deleted = fates.count("edited"), fates.count("created"), fates.count("deleted")
        return ExportSummary(modified, created, deleted, self._added, self._removed, self._calls, self._searches)


class AttachmentCollector:
    """Collects each of a chat's attachments once. A file whose text the chat did not keep is read from today's disk."""

    def __init__(self, workspace: str | None, scrub: Scrubber) -> None:
        self.context = AttachedContext()
        self.firsts: list[int] = []  # for each file, the message that first attached it
        self._workspace = workspace
        self._scrub = scrub
        self._seen: set[object] = set()
        self._budget_left = MAX_ATTACHED_TEXT

    def add(self, index: int, context: AttachedContext, paths: list[str]) -> None:
        """Add a message's attachments. `context` is scrubbed already, and `paths` are its files' real ones."""
        for file, path in zip(context.files, paths, strict=True):
            if self._is_new((path, repr(file.selection))):
                self.firsts.append(index)
                self.context.files.append(self._with_content(file, path))
        for kind in AttachedContext.__struct_fields__:
            if kind == "files":
                continue
            for item in getattr(context, kind):
                if self._is_new((kind, hash(msgspec.json.encode(item)))):
                    getattr(self.context, kind).append(item)

    def _is_new(self, key: object) -> bool:
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _with_content(self, file: AttachedFile, path: str) -> AttachedFile:
        if self._budget_left <= 0:
            return AttachedFile(file.path, None, file.selection, note="too many files to list their text here")
        if file.content is None:
            is_remote = "://" in (self._workspace or "")
            text, note = (None, "on another machine") if is_remote else read_text(in_workspace(path, self._workspace))
            text = text and self._scrub(text)  # before it is cut, which could part a secret from its name
            if text and file.selection:
                text = "\n".join(text.split("\n")[file.selection.start - 1 : file.selection.end])
            file = AttachedFile(file.path, text, file.selection, "disk", note)
        self._budget_left -= len(file.content or "")
        return file
