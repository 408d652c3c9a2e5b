"""Builds the core. Each part needs only those above it, so replies depend on the mirror, and never the other way."""

from collections.abc import Mapping
from typing import Any

from bridge.daemon.context import CoreContext
from bridge.daemon.dispatch import Dispatch
from bridge.daemon.mirror.chats import Chats
from bridge.daemon.mirror.situations import Absence, ReadPresence, Situations, Stops
from bridge.daemon.mirror.updates import Mirroring
from bridge.daemon.protocols import Route, Source
from bridge.daemon.replies.continuations import ChatContinuer, ReadRecap
from bridge.daemon.replies.delivery import Replies
from bridge.daemon.replies.new_chats import ChatLauncher
from bridge.daemon.replies.presses import Presses
from bridge.daemon.workers import SleepWatch


class Core:
    """The parts that the daemon hands to others. It has no behaviour of its own."""

    def __init__(
        self,
        context: CoreContext,
        sources: Mapping[str, Source],
        routes: Mapping[str, Route[Any]],
        sleep: SleepWatch,
        read_presence: ReadPresence,
        recall: ReadRecap,
    ) -> None:
        self.dispatch = Dispatch(context, routes)
        self.situations = Situations(context, self.dispatch, read_presence)
        self.absence = Absence(context, self.dispatch, self.situations)
        mirroring = Mirroring(context, self.situations, Stops(context, self.dispatch))
        self.chats = Chats(context, sources, mirroring, sleep)
        self.situations.on_lookup_done = self.chats.revisits.wake
        self.presses = Presses(context, self.chats, self.dispatch)
        self.new_chats = ChatLauncher(context, self.chats, self.dispatch)
        self.continuations = ChatContinuer(context, self.chats, self.dispatch, self.new_chats, recall)
        self.replies = Replies(context, self.chats, self.dispatch, self.continuations)
