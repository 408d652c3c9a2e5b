"""The Markdown export. A chat's text stays text in it: it holds no HTML, and fetches and swallows nothing.

Renderers disagree about odd input, so nothing odd is passed on. Each code block is written afresh with one margin on
all its lines, and each backtick or link that is not plainly whole within its line is escaped.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from bridge.cursor.context.types import AttachedContext, AttachedFile, CodeChange, FullMessage, FullToolCall, McpServer
from bridge.history.export import text
from bridge.history.export.document import ExportHeader
from bridge.history.export.prose import (
    TABLE_RULE,
    CodeBlock,
    ProseLine,
    citation,
    continuation_margin,
    file_link,
    split_code,
)
from bridge.history.export.reconstruction import Reconstruction, steps

_OWN_HEADING_LEVELS = 3  # a chat's headings go below the export's

_BACKTICKS = re.compile(r"`+")
_MARKUP = re.compile(r"[\\`*\[\]<>|#&~]|(?<![^\W_])_|_(?![^\W_])")
_HEADING = re.compile(r"#{1,6}(?=[ \t]|$)")
_UNDERLINE = re.compile(r"[ >]*+(?:-++|=++)[ \t]*+")
_SAFE_LINK = re.compile(r"(?:https?://|mailto:|#)[^\\]*", re.IGNORECASE)
_BARE_URL = re.compile(r"(?:://|www\.)\S*$")
_INLINE = re.compile(
    r"""(?=[\\`<!\[\]~])(?:
      (?P<escaped>\\[^<])
    | (?P<span>(?P<ticks>`{1,20}+)(?!`).{1,2000}?(?<!`)(?P=ticks)(?!`))
    | (?P<autolink><https?://[^\s<>`|]{1,2000}+>)
    | (?P<image>!)?\[(?P<label>(?>(?:\\.|[^\[\]\\]){0,500}))\]
      \((?:<(?P<spaced>[^<>`]{1,2000}+)>|(?P<url>(?>(?:[^\s()<`]|\([^\s()<`]{0,200}+\)){1,2000})))
      (?:\ "[^"<`\\]{0,200}+")?\)
    | (?P<tag>\\<|<(?![=-]?\s))
    | `+ | ~{3,} | \][(:]
    )""",
    re.VERBOSE,
)


def escaped_line(value: str) -> str:
    """Return the value as one line of Markdown in which no character has a meaning."""
    return _MARKUP.sub(r"\\\g<0>", text.one_line(value, 1000))


def code_span(value: str) -> str:
    """Return the value as one line of inline code, or "" if it is blank."""
    value = text.one_line(value, 1000)
    ticks, pad = _enclosing_backticks(value, 1), " " if "`" in value else ""
    return f"{ticks}{pad}{value}{pad}{ticks}" if value else ""


def fenced(value: str, language: str = "") -> str:
    """Return the value as a code block, with a fence that nothing in it can close."""
    value = text.printable(value).removesuffix("\n")  # first, or dropping an escape could join two runs of backticks
    ticks = _enclosing_backticks(value, 3)
    return f"{ticks}{language}\n{value}\n{ticks}"


def quoted(value: str, workspace: str | None) -> str:
    """Return a chat's Markdown, made safe, as a block quote."""
    return "> " + safe_markdown(value, workspace).replace("\n", "\n> ")


def safe_markdown(value: str, workspace: str | None) -> str:
    """Make a prompt, reply or thought safe, keeping its emphasis, lists, tables, code and web links."""
    return "\n".join(_safe_lines(text.printable(value).rstrip(), workspace)).strip("\n")


def _safe_lines(value: str, workspace: str | None) -> Iterator[str]:
    is_in_table, is_after_gap = False, True
    for block, following in pairwise([*split_code(value), ProseLine("", "")]):
        if isinstance(block, CodeBlock):
            written = list(_code_block(block, workspace))
            yield from written[1:] if is_after_gap and not written[0] else written
            is_after_gap = False
            continue
        below = following.margin + following.text if isinstance(following, ProseLine) else ""
        is_after_gap = not (block.text or block.margin.strip())
        if is_after_gap:
            is_in_table = False
        elif "|" in block.text and TABLE_RULE.fullmatch(below):
            is_in_table = True
        yield block.margin + _safe_inline(_demote_heading(block.text), workspace, is_in_table)
        if not is_after_gap and _UNDERLINE.fullmatch(below):
            yield ""  # or the dashes would make a heading of this line


def _demote_heading(line: str) -> str:
    if not (heading := _HEADING.match(line)):
        return line
    if not line.strip("# \t"):
        return f"\\{line}"
    return "#" * min(heading.end() + _OWN_HEADING_LEVELS, 6) + line[heading.end() :]


def _code_block(block: CodeBlock, workspace: str | None) -> Iterator[str]:
    margin, place = continuation_margin(block.margin), citation(block.info)
    if margin != block.margin:
        yield from ("", block.margin.rstrip())  # a list item that starts with its code
    elif place:
        yield ""
    if place:
        yield margin + code_span(place.label(workspace))
    if "    " in margin:
        yield ""  # so deep a fence could otherwise go on with the paragraph above
    language = place.language if place else re.sub("[`|]", "", block.info)
    yield margin + fenced(block.code + "\n", language).replace("\n", "\n" + margin)


def _safe_inline(line: str, workspace: str | None, is_in_table: bool) -> str:
    def replace(found: re.Match[str]) -> str:
        if found["escaped"] or found["autolink"]:
            return found[0]
        if found["tag"]:
            return "&lt;"
        if found["span"]:
            return _space_apart(found[0], found)
        if found["label"] is not None:
            return _safe_link(found, _safe_inline(found["label"], workspace, is_in_table), workspace)
        return f"]\\{found[0][1]}" if found[0][0] == "]" else "".join(f"\\{mark}" for mark in found[0])

    def replace_in_cell(found: re.Match[str]) -> str:
        """Also escape bars, since a table is cut into cells before its code spans are read."""
        return re.sub(r"(?<!\\)\|", r"\|", replace(found))

    return _INLINE.sub(replace_in_cell if is_in_table else replace, line)


def _safe_link(found: re.Match[str], label: str, workspace: str | None) -> str:
    """Rewrite a link. One to a file would lead nowhere from the export, so it becomes the file's name."""
    url, lead = found["url"] or found["spaced"].replace(" ", "%20"), "Image: " if found["image"] else ""
    if _SAFE_LINK.fullmatch(url):
        return f"{lead}[{label or escaped_line(url)}]({url})"
    if not (place := file_link(url)):
        return f"{lead}\\[{label}\\]({escaped_line(url)})"
    name = code_span(place.label(workspace))
    words = name if place.is_named_by(found["label"]) else f"{label} ({name})"
    return _space_apart(lead + words, found, is_new=True)


def _space_apart(words: str, found: re.Match[str], *, is_new: bool = False) -> str:
    """Keep backticks from running into others, or into an address that GitHub would make a link of."""
    line, start, end = found.string, found.start(), found.end()
    before = line[max(start - 500, 0) : start]
    is_joined = before[-1:].strip() and (before.endswith("`") or _BARE_URL.search(before.rpartition(" ")[2]))
    if is_joined:
        words = " " + words
    if is_new and line.startswith(("`", "["), end):
        words += " "
    return words


def _enclosing_backticks(value: str, minimum: int) -> str:
    longest = max(map(len, _BACKTICKS.findall(value))) if "`" in value else 0
    return "`" * max(minimum, longest + 1)


_TODAY = "from today's disk"


def render_markdown(chat: Reconstruction) -> Iterator[str]:
    """Render a chat as Markdown, in pieces."""
    header = chat.header
    yield _join_blocks(_header_blocks(chat))
    section = ["## Conversation"]
    for message in chat.messages():
        if blocks := list(_message_blocks(message, header.environment.workspace)):
            yield _join_blocks([*section, _message_heading(message), *blocks])
            section = []
    yield _join_blocks(_summary_blocks(header, chat.token_coverage.partial_note)).removesuffix("\n")


def _join_blocks(blocks: Iterable[str]) -> str:
    return "\n\n".join([*blocks, ""])


def _header_blocks(chat: Reconstruction) -> Iterator[str]:
    """Yield the Markdown that precedes the messages, starting with the title and the chat's details."""
    header = chat.header
    session, workspace = header.session, header.environment.workspace
    yield f"# {escaped_line(chat.title)}"
    yield _fact_list(
        ("Chat", code_span(session.id)),
        ("Created", text.when(session.created_at)),
        ("Last updated", text.when(session.last_updated_at)),
        ("Model", escaped_line(", ".join(map(text.model_name, session.models))) or text.NOT_RECORDED),
        ("Messages", text.number(session.message_count)),
        ("Tokens", text.number(session.total_tokens) + _in_parentheses(chat.token_coverage.partial_note)),
        ("Subagent of", code_span(session.parent_id or "")),
        ("Agent", code_span(session.agent or "")),
        ("Subagents", ", ".join(map(code_span, session.subagent_ids))),
        ("Left out", ", ".join(header.omitted)),
        ("Deleted", "from Cursor, and read from the backup" if header.session.is_deleted else ""),
        ("Secrets", "redacted" if header.redacted else "not redacted"),
        ("Anonymised", "home folders and user names were replaced" if header.anonymized else ""),
        ("Exported", f"{text.when(header.exported_at)} by {header.exported_by}"),
    )
    unknown_version = "" if header.session.agent else "unknown"  # a headless chat's machine may have no Cursor
    yield "## Environment"
    yield _fact_list(
        ("Workspace", code_span(workspace or "") or text.NOT_RECORDED),
        ("Worktree of", code_span(header.environment.repository or "")),
        ("Branch", code_span(header.environment.branch or "")),
        ("Cursor, at export", escaped_line(header.environment.cursor_version or unknown_version)),
        ("System, at export", escaped_line(header.environment.os)),
    )
    if header.mcp_configuration.servers:
        yield "## MCP servers"
        yield "\n".join(map(_server_line, header.mcp_configuration.servers))
    if header.cursor_rules:
        yield "## Rules"
    for rule in header.cursor_rules:
        aside = _in_parentheses(rule.note or (_TODAY if rule.source == "disk" else None))
        yield f"**Rule** {code_span(text.relative(rule.path, workspace))}{aside}"
        if rule.content:
            yield fenced(rule.content, "markdown")
    if from_disk := [file for file in header.context.files if file.source == "disk"]:
        yield "## Attached files"
        for file in from_disk:
            yield from _file_blocks(file, workspace)


def _server_line(server: McpServer) -> str:
    notes = ["disabled" if server.enabled is False else None, _TODAY if server.source == "disk" else None]
    line = f"- **{escaped_line(server.name)}**{_in_parentheses(*notes)}"
    if server.tools:
        line += f": {', '.join(map(code_span, server.tools))}"
    return line


def _message_heading(message: FullMessage) -> str:
    about = ["User" if message.type == "user" else "Assistant"]
    if message.model and message.type == "assistant":
        about.append(escaped_line(text.model_name(message.model)))
    if message.timestamp:
        about.append(text.when(message.timestamp))
    return f"### {' · '.join(about)}"


def _message_blocks(message: FullMessage, workspace: str | None) -> Iterator[str]:
    if message.corrupted:
        yield "*This message is damaged in Cursor's database.*"
    for step in steps(message):
        if step.thought:
            took = text.duration(step.thought.duration) if step.thought.duration else None
            yield f"**Thinking**{_in_parentheses(took)}"
            yield quoted(step.thought.text, workspace)
        elif step.kind == "text":
            yield from _text_blocks(message, workspace)
        elif step.call:
            yield from _call_blocks(step.call, any(change.diff for change in step.changes), workspace)
        for change in step.changes:
            yield from _change_blocks(change, workspace)
    if message.context:
        yield from _context_blocks(message.context, workspace)
        if message.context.rules:
            rules = (code_span(text.relative(rule, workspace)) for rule in message.context.rules)
            yield f"**Rules** {', '.join(rules)}"
    if message.checkpoint_id:
        yield f"*Checkpoint* {code_span(message.checkpoint_id)}"
    if message.token_count:
        yield f"*Tokens: {message.token_count.input:,} in, {message.token_count.output:,} out*"
    if message.summarized:
        yield "*Cursor summarised the chat here.*"


def _text_blocks(message: FullMessage, workspace: str | None) -> Iterator[str]:
    if message.content.text is None:
        yield "*The text was left out.*"
    elif written := safe_markdown(message.content.text, workspace):
        yield written
    if message.error:
        yield f"**Request failed:** {escaped_line(message.error)}"


def _context_blocks(context: AttachedContext, workspace: str | None) -> Iterator[str]:
    for file in context.files:
        yield from _file_blocks(file, workspace)
    for folder in context.folders:
        yield f"**Folder** {code_span(text.relative(folder.path, workspace))}"
    for image in context.images:
        yield f"**Image** {code_span(image.path or '')}".rstrip()
    for label, links in (("Link", context.web_links), ("Docs", context.docs)):
        for link in links:
            yield f"**{label}** {code_span(link.url or '')} {escaped_line(link.title or '')}".rstrip()
    for commit in context.git_commits:
        yield f"**Commit** {code_span(commit.sha or '')} {escaped_line(commit.message or '')}".rstrip()
        if commit.diff:
            yield fenced(commit.diff, "diff")
    for request in context.pull_requests:
        title, url = escaped_line(request.title or ""), code_span(request.url or "")
        yield f"**Pull request** {request.number or ''} {title} {url}"
        if request.body:
            yield fenced(request.body)
    for label, excerpts in (("Terminal", context.terminal_selections), ("Quote", context.quotes)):
        for excerpt in excerpts:
            yield f"**{label}** {escaped_line(excerpt.title or '')}".rstrip()
            yield fenced(excerpt.text)


def _file_blocks(file: AttachedFile, workspace: str | None) -> Iterator[str]:
    aside = _in_parentheses(file.note or (_TODAY if file.source == "disk" else None))
    yield f"**File** {code_span(text.file_label(file, workspace))}{aside}"
    if file.content:
        yield fenced(file.content)


def _call_blocks(call: FullToolCall, has_diff: bool, workspace: str | None) -> Iterator[str]:
    aside = _in_parentheses(call.status, text.time_taken(call.duration, call.estimated_duration))
    yield f"**Tool** {code_span(call.tool)} {code_span(text.relative(call.subject, workspace))}".rstrip() + aside
    if call.text:
        yield quoted(call.text, workspace)
    elif call.input and not has_diff:
        yield fenced(text.pretty(call.input), "json")
    if output := text.useful_output(call.output, is_redundant=has_diff or bool(call.text)):
        yield fenced(output)
    if call.error:
        yield fenced(call.error)
    if call.subagent_id:
        yield f"Subagent's chat: {code_span(call.subagent_id)}"


def _change_blocks(change: CodeChange, workspace: str | None) -> Iterator[str]:
    lines = None if change.diff is None else f"+{change.lines_added} −{change.lines_removed}"
    aside = _in_parentheses(lines, "rejected" if change.accepted is False else None, change.note)
    yield f"**{change.type.title()}** {code_span(text.relative(change.file, workspace))}{aside}"
    if change.diff:
        yield fenced(change.diff, "diff")


def _summary_blocks(header: ExportHeader, tokens_note: str) -> Iterator[str]:
    summary = header.summary
    rows = {
        "Files created": summary.files_created,
        "Files modified": summary.files_modified,
        "Files deleted": summary.files_deleted,
        "Lines added": summary.total_lines_added,
        "Lines removed": summary.total_lines_removed,
        "Tool calls": summary.tool_calls_count,
        "Web searches": summary.web_searches_count,
        f"Tokens{_in_parentheses(tokens_note)}": header.session.total_tokens,
    }
    yield "## Summary"
    yield "| Total | Count |\n|---|--:|\n" + "\n".join(
        f"| {name} | {text.number(count)} |" for name, count in rows.items()
    )


def _fact_list(*facts: tuple[str, str]) -> str:
    return "\n".join(f"- **{name}:** {value}" for name, value in facts if value)


def _in_parentheses(*notes: str | None) -> str:
    return f" ({', '.join(filter(None, notes))})" if any(notes) else ""
