"""Builds the core. Each part needs only those above it, so replies depend on the mirror, and never the other way."""

from collections.abc import Mapping
from typing import Any

from bridge.clock import SleepWatch
from bridge.core.absence import Absence
from bridge.core.chats import Chats
from bridge.core.context import CoreContext
from bridge.core.continuations import ChatContinuer, ReadRecap
from bridge.core.dispatch import Dispatch
from bridge.core.mirroring import Mirroring
from bridge.core.new_chats import ChatLauncher
from bridge.core.presses import Presses
from bridge.core.replies import Replies
from bridge.core.situations import ReadPresence, Situations
from bridge.core.stops import Stops
from bridge.ports import Route, Source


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
