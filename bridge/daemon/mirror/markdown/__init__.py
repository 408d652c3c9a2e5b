"""Text as Discord measures and renders it, made to be read on a phone.

No pattern in this package has a possessive group, `(?:…)++`: Python gets those wrong before 3.11.5.
"""

from bridge.daemon.mirror.markdown.reflow import GRID_WIDTH, RULE, for_discord, reflow_start
from bridge.daemon.mirror.markdown.text import (
    MESSAGE_LIMIT,
    ZERO_WIDTH,
    clip,
    code_block,
    cut_parts,
    escape,
    guard_underscores,
    inline_code,
    length,
    split,
    take_ending,
)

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
