"""The chats that are open in the viewer, each kept ready to be paged through until Cursor changes it."""

import threading
import time
from typing import NamedTuple
from zlib import crc32

from bridge.cursor.heads import last_active
from bridge.cursor.stored import StoredChat
from bridge.history.export.options import ExportOptions
from bridge.history.export.reconstruction import Reconstruction
from bridge.history.full_chat import FullChat, open_chat
from bridge.history.sessions import LIVE_SECONDS, open_reader
from bridge.history.types import LibraryConfig

KEPT_CHATS = 4
QUICK_CHAT = 300  # messages; a reload reads such a chat afresh in any case, for the sake of today's files and rules


class ChatVersion(NamedTuple):
    """What identifies the content of a chat at one moment."""

    head: str
    rows: int  # a checksum, since Cursor rewrites a streaming reply or a tool's result without touching the head


class KeptChat(Reconstruction):
    """A chat at one version. Its hashes are keyed anew in each process, so that they say nothing of a secret."""

    def __init__(self, chat: FullChat, options: ExportOptions, version: ChatVersion) -> None:
        super().__init__(chat, options, is_lazy=True)
        self.version, self.tag = version, f"{hash(version):x}"
        self.is_running = chat.stored.is_running and time.time() - last_active(chat.head) < LIVE_SECONDS
        self.digests = [hash((self._read_spooled(index), self.spent[index])) for index in range(len(self))]


class Snapshots:
    """A cache of the chats that were last opened."""

    def __init__(self, config: LibraryConfig, options: ExportOptions) -> None:
        self._config, self._options = config, options
        self._kept: dict[str, KeptChat] = {}  # the latest used comes last
        self._lock = threading.Lock()

    def get(self, chat_id: str) -> KeptChat:
        """Return a chat as it was last seen, reading Cursor's files only if it is not cached."""
        return self._kept.get(chat_id) or self.renew(chat_id)

    def renew(self, chat_id: str, *, is_thorough: bool = False) -> KeptChat:
        """Return a chat as it is now. Unless `is_thorough`, an idle chat is judged by its head alone."""
        with self._lock:
            chat = open_chat(chat_id, self._config)
            kept, head = self._kept.get(chat.head.id), f"{chat.stamp} {chat.head}"
            if kept is None or is_thorough or chat.stored.is_running or kept.version.head != head:
                version = ChatVersion(head, self._checksum(chat.stored))
                if kept is None or kept.version != version or (is_thorough and len(kept) <= QUICK_CHAT):
                    kept = KeptChat(chat, self._options, version)
            others = [(each.id, each) for each in self._kept.values() if each.id != kept.id]
            self._kept = dict([*others, (kept.id, kept)][-KEPT_CHATS:])
            return kept

    def _checksum(self, chat: StoredChat) -> int:
        checksum = 0
        if chat.source == "editor":  # any other is a file of its own, whose stamp is in the head
            with open_reader(self._config) as reader:
                for _, row in reader.rows(chat):
                    checksum = crc32(row, checksum)
        return checksum
