"""Takes secrets out of text before it leaves the machine.

A secret is known by its shape (a provider's prefix), its place (in a URL) or its name (after `PASSWORD=`), never by
looking random alone: hashes and ids look random too. Every pattern either consumes what it scans or scans a bounded
stretch, which keeps the time linear.

Groups are atomic, `(?>(?:…)+)`, and never possessive, `(?:…)++`, which Python gets wrong before 3.11.5.
"""

from bridge.base.redact.finding import redact, split_at_secrets
from bridge.base.redact.syntax import MARK
from bridge.base.redact.unfinished import without_unfinished_secret

__all__ = ["MARK", "redact", "split_at_secrets", "without_unfinished_secret"]
