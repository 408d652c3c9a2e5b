"""`list_sessions`: the list of chats, a page at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from bridge.history.sessions import Period, Sort, When, open_reader, select, take_page, to_session
from bridge.history.types import LibraryConfig, Session

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Pagination:
    """Where a page lies among all the results."""

    total: int
    limit: int | None
    offset: int
    has_more: bool


@dataclass(frozen=True)
class PaginatedResult(Generic[T]):
    """One page of results. Iterating over it gives its `data`."""

    data: list[T]
    pagination: Pagination

    def __iter__(self) -> Iterator[T]:
        return iter(self.data)


def list_sessions(
    config: LibraryConfig | None = None, *, sort: Sort = "started", since: When | None = None, until: When | None = None
) -> PaginatedResult[Session]:
    """List the chats, newest first: by when they began, or with `sort="active"` by their last activity.

        for session in list_sessions(sort="active", since="7d"):
            print(session.title, session.metadata.last_modified)

    No message is read until a session's `messages` or `message_count` is used, or the `title` of one with no name.
    """
    config, period = config or LibraryConfig(), Period.parse(since, until)
    with open_reader(config) as reader:
        chats, pagination = paginate(select(reader, config, period, sort), config)
    return PaginatedResult([to_session(reader.profile, chat) for chat in chats], pagination)


def paginate(chats: list[T], config: LibraryConfig) -> tuple[list[T], Pagination]:
    """Return the page that `config.limit` and `config.offset` ask for, and where it lies in the whole."""
    page = take_page(chats, config)
    has_more = config.offset + len(page) < len(chats)
    return page, Pagination(len(chats), config.limit, config.offset, has_more)
