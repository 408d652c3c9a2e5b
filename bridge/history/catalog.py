"""The reader that history uses: it lists chats with the help of the cache, and knows them by their titles too."""

import os
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from zlib import crc32

import msgspec

from bridge.base import paths
from bridge.cursor.heads import to_title
from bridge.cursor.listing import ChatListing
from bridge.cursor.memo import Memo
from bridge.cursor.reader import Reader
from bridge.cursor.stored import StoredChat
from bridge.errors import BridgeError, SessionNotFoundError
from bridge.history.cache import cache_path, delete_other_versions

_MAX_OPENING_BUBBLES = 50  # looked through for a first prompt


class HistoryReader(Reader):
    """A reader that caches the list of chats, and can find a chat by its title."""

    def chats(self, known_folder: str | None = None, is_thorough: bool = False) -> list[StoredChat]:
        """List every chat. Without `is_thorough`, a change that shows only in a long-quiet chat's root can be late."""
        path = cache_path("chats", self.profile, ".memo")
        old = _load_memo(path, self)
        listing = ChatListing(self.profile, self.database)
        chats = listing.all(known_folder, old, is_thorough)
        if listing.memo is not old:
            with suppress(OSError):  # the next listing is then slower, and no less right
                _save_memo(path, listing.memo, self)
        return chats

    def find(self, id_or_prefix: str) -> StoredChat:
        """Return the only chat with this id or start of an id, or else with this whole title, in any case."""
        try:
            return super().find(id_or_prefix)
        except SessionNotFoundError:
            wanted = to_title(id_or_prefix).casefold()
            titled = [chat for chat in self.chats() if wanted and title_of(self, chat).casefold() == wanted]
            if not titled:
                raise
        titled = [chat for chat in titled if not is_hidden(chat)] or titled
        if len(titled) > 1:
            raise SessionNotFoundError(id_or_prefix, tuple(sorted(chat.head.id for chat in titled)), is_title=True)
        return titled[0]


def is_hidden(chat: StoredChat) -> bool:
    """Return whether lists leave the chat out by default: it is empty, a draft or a subagent."""
    return chat.is_empty or chat.head.is_draft or chat.head.is_subagent


def title_of(reader: Reader, chat: StoredChat) -> str:
    """Return the chat's name, or else its first prompt, or else whatever is said first."""
    if chat.head.name or chat.is_empty:
        return chat.head.name or ""
    first = ""
    with suppress(BridgeError):  # one unreadable file must not cost a whole list
        for bubble in islice(reader.bubbles(chat, keep=0), _MAX_OPENING_BUBBLES):
            if bubble.role == "user" and not bubble.is_injected and bubble.text.strip():
                return to_title(bubble.text)
            first = first or to_title(bubble.text)
    return first


def _load_memo(path: Path, reader: Reader) -> Memo | None:
    to_path = cache(lambda spelled: Path(os.fsdecode(spelled)))
    with suppress(OSError, msgspec.DecodeError):
        saved = path.read_bytes()
        if saved[:4] == _memo_checksum(saved[4:], reader):
            return msgspec.msgpack.decode(saved[4:], type=Memo, dec_hook=lambda _, spelled: to_path(spelled))
    return None


def _save_memo(path: Path, memo: Memo, reader: Reader) -> None:
    content = msgspec.msgpack.encode(memo, enc_hook=os.fsencode)
    paths.private_dir(path.parent)
    if not path.exists():
        delete_other_versions(path)
    with paths.atomic_file(path) as file:
        file.write(_memo_checksum(content, reader) + content)


def _memo_checksum(content: bytes, reader: Reader) -> bytes:
    """Checksum a memo with its profile's path: it names files, so it holds only for that spelling of the path."""
    return crc32(content, crc32(os.fsencode(reader.profile.global_db))).to_bytes(4)
