"""How the templates show a chat's text, which differs between an export, the viewer and the viewer's find."""

from collections.abc import Iterator
from dataclasses import dataclass

from markupsafe import Markup

from bridge.history.export import markup


@dataclass(frozen=True, slots=True)
class View:
    """The settings with which a template shows text, code and diffs."""

    workspace: str | None
    is_served: bool = False  # other chats can be linked
    cut_at: int | None = None  # characters of one output or diff
    is_coloured: bool = True
    coloured_output: int = 8000  # characters; colouring is slow, and tools' output is most of a chat

    def count_cut(self, text: str) -> int:
        """Return how many characters of the text are not shown."""
        return max(0, len(text) - self.cut_at) if self.cut_at else 0

    def code(self, text: str, language: str = "") -> Markup:
        """Return code as HTML, cut and coloured as this view asks."""
        return markup.highlight_code(text[: self.cut_at], language if self.is_coloured else "")

    def diff_rows(self, diff: str, path: str) -> Iterator[markup.DiffRow]:
        """Return a diff's rows, cut and coloured as this view asks."""
        return markup.diff_rows(diff[: self.cut_at], path if self.is_coloured else "")

    def prose(self, text: str) -> Markup:
        """Return a chat's Markdown as HTML."""
        return markup.markdown_to_html(text, self.workspace, is_coloured=self.is_coloured)
