"""What a bubble says at each verbosity, and the key under which each thing is posted."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from bridge.base.model import Bubble, Verbosity
from bridge.base.redact import redact
from bridge.daemon.mirror import progress
from bridge.daemon.mirror.closing import is_put_to_user
from bridge.daemon.mirror.markdown import clip, code_block
from bridge.daemon.mirror.posts import Post, posts_for
from bridge.daemon.wording import digest


@dataclass(frozen=True, slots=True)
class Passage:
    """One piece of a bubble that is posted as one item: a prompt, prose, a thought or a tool call."""

    key: str
    text: str
    heading: str = ""  # with one, the text is shown as a quotation

    @property
    def source_hash(self) -> str:
        """A hash of the heading and text, which shows whether the posts need an edit."""
        return digest(self.heading, self.text) if self.heading else digest(self.text)

    @property
    def source(self) -> str:
        """The Markdown to post: the text, quoted under its heading if it has one."""
        # Redacted before it is quoted, since a secret is often known by where it stands in its line.
        return _quoted(self.heading, redact(self.text)) if self.heading and self.text else self.text

    def render(self, post_count: int = 0, can_grow: bool = True) -> tuple[Post, ...]:
        """Split the passage into posts. Unless it `can_grow`, it must fit the `post_count` that it has."""
        if self.key.startswith("prompt:"):
            return posts_for(self.source, 1, can_grow=False)  # its reader wrote it, so one post is enough
        asks = is_put_to_user(self.text)
        return tuple(
            replace(post, is_prose=True, is_question=asks) for post in posts_for(self.source, post_count, can_grow)
        )


def prose_key(bubble_id: str) -> str:
    """Return the key of the item that shows a bubble's prose."""
    return f"prose:{bubble_id}"


def prompt_key(bubble: Bubble) -> str:
    """Return the key of the item that shows a prompt."""
    # Edit-and-resend keeps the id. The new words are a new prompt, and belong at the end of the thread.
    return f"prompt:{digest(bubble.text)}:{bubble.id}"


def list_passages(bubble: Bubble, verbosity: Verbosity, is_answer: bool) -> Iterator[Passage]:
    """Yield the passages of a bubble at a verbosity. A prompt that is not shown is yielded with no text."""
    if bubble.is_remark:
        yield Passage(prose_key(bubble.id), f"*{bubble.text}*")
    if bubble.is_injected:
        return
    if bubble.role == "user":
        if bubble.text.strip():
            yield Passage(prompt_key(bubble), "" if verbosity == "final" else bubble.text, "🧑 You, in Cursor")
        return
    if verbosity == "full" and bubble.thinking.strip():
        yield Passage(f"thought:{bubble.id}", bubble.thinking, "💭 Thinking")
    if bubble.text.strip() and (verbosity != "final" or is_answer):
        yield Passage(prose_key(bubble.id), bubble.text)
    if verbosity == "full":
        for index, tool in enumerate(bubble.tools):
            output = clip(redact(progress.settled_part(tool, tool.error or tool.result or "")).strip(), 1200)
            yield Passage(
                f"tool:{index}:{bubble.id}", f"-# {progress.tool_line(tool)}\n{output and code_block(output)}"
            )


def _quoted(heading: str, text: str) -> str:
    # Discord shows a fence inside a line-by-line quote as plain text.
    body = text.strip() if "```" in text else "\n".join(f"> {line}" for line in text.strip().splitlines())
    return f"-# {heading}\n{body}"
