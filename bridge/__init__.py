"""Read Cursor's chat history, and bridge live chats to Discord.

Each name loads on first use: Cursor's hooks start through this file, and must not wait for the library.
"""

TYPE_CHECKING = False  # importing `typing` for it would cost more than the rest
if TYPE_CHECKING:
    from bridge.errors import (
        BridgeError,
        DatabaseLockedError,
        DatabaseNotFoundError,
        DatabaseUnreadableError,
        InvalidConfigError,
        SessionNotFoundError,
    )
    from bridge.history.analysis import analyze_session
    from bridge.history.blame.api import BlameSpan, blame_file
    from bridge.history.export.api import export_session
    from bridge.history.find.api import FindMatch, FindResult, find_sessions
    from bridge.history.messages import Message, MessageMetadata, ToolCall
    from bridge.history.pages import PaginatedResult, Pagination, list_sessions
    from bridge.history.search import SearchResult, search_sessions
    from bridge.history.sessions import get_session
    from bridge.history.types import LibraryConfig, Session, SessionMetadata

__all__ = [
    "BlameSpan",
    "BridgeError",
    "DatabaseLockedError",
    "DatabaseNotFoundError",
    "DatabaseUnreadableError",
    "FindMatch",
    "FindResult",
    "InvalidConfigError",
    "LibraryConfig",
    "Message",
    "MessageMetadata",
    "PaginatedResult",
    "Pagination",
    "SearchResult",
    "Session",
    "SessionMetadata",
    "SessionNotFoundError",
    "ToolCall",
    "analyze_session",
    "blame_file",
    "export_session",
    "find_sessions",
    "get_session",
    "list_sessions",
    "search_sessions",
]

_MODULES = {
    "export_session": "history.export.api",
    "analyze_session": "history.analysis",
    "BlameSpan": "history.blame.api",
    "blame_file": "history.blame.api",
    "find_sessions": "history.find.api",
    "search_sessions": "history.search",
    "FindMatch": "history.find.api",
    "FindResult": "history.find.api",
    "SearchResult": "history.search",
    "Message": "history.messages",
    "MessageMetadata": "history.messages",
    "ToolCall": "history.messages",
    "get_session": "history.sessions",
    "list_sessions": "history.pages",
    "PaginatedResult": "history.pages",
    "Pagination": "history.pages",
}

if not TYPE_CHECKING:  # so that a type checker still rejects a misspelt name

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'bridge' has no attribute {name!r}")
        from importlib import import_module

        module = _MODULES.get(name) or ("errors" if name.endswith("Error") else "history.types")
        globals()[name] = getattr(import_module(f"bridge.{module}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
