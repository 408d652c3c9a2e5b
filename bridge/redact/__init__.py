"""Takes secrets out of text before it leaves the machine."""

from bridge.redact.finding import MARK, redact
from bridge.redact.unfinished import without_unfinished_secret

__all__ = ["MARK", "redact", "without_unfinished_secret"]
