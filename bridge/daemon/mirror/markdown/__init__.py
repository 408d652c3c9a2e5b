"""Text as Discord measures and renders it, made to be read on a phone.

No pattern in this package has a possessive group, `(?:…)++`: Python gets those wrong before 3.11.5.
"""

from bridge.daemon.mirror.markdown.reflow import RULE, for_discord, reflow_start
from bridge.daemon.mirror.markdown.splitting import cut_parts, guard_underscores, split, take_ending
from bridge.daemon.mirror.markdown.tables import GRID_WIDTH
from bridge.daemon.mirror.markdown.text import MESSAGE_LIMIT, ZERO_WIDTH, clip, code_block, escape, inline_code, length

__all__ = [
    "GRID_WIDTH",
    "MESSAGE_LIMIT",
    "RULE",
    "ZERO_WIDTH",
    "clip",
    "code_block",
    "cut_parts",
    "escape",
    "for_discord",
    "guard_underscores",
    "inline_code",
    "length",
    "reflow_start",
    "split",
    "take_ending",
]
