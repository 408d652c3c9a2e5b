"""How agents used their tools and their context: in one chat, in a workspace, or in any set of chats."""

from collections.abc import Callable, Sequence

from bridge.history.analysis_tally import AnalysisBuilder
from bridge.history.analysis_types import Analysis
from bridge.history.full_chat import FullChat, open_chat
from bridge.history.types import LibraryConfig


def analyze_session(session_id: str, config: LibraryConfig | None = None) -> Analysis:
    """Analyse one chat, given its id or a unique prefix. Paths and commands in the result are not redacted."""
    return analyze([open_chat(session_id, config)])


def analyze(chats: Sequence[FullChat], progress: Callable[[int, int], None] = lambda done, total: None) -> Analysis:
    """Analyse the chats together. `progress` is called with how many are done, and how many there are."""
    tally = AnalysisBuilder()
    for done, chat in enumerate(chats):
        progress(done, len(chats))
        context, messages = chat.read()
        tally.add_chat(chat.head.id, chat.head.workspace, messages)
        tally.add_environment(context.servers(), context.breakdown)
    return tally.result()
