"""What a reader sees of a message: a model of Discord's renderer, from the behaviour of its client.

At each place the first rule that fits is taken. A mark pairs with the next one anywhere in the message.
"""

import re

CHARACTER = r"(?:\\.|[^\\])"
BLOCKS = [
    ("quote", r" *>>> +(.*)"),
    ("quote", r"( *> [^\n]*(?:\n *> [^\n]*)*)"),
    ("heading", r" *#{1,3}\s+([^\n]+?)#* *(?=\n|\Z)"),
    ("small", r" *-# +([^\n]+)"),
]
VERBATIM = [
    ("block", r"```(?:[\w+#.-]+\n)?\n*(.+?)\n*```"),
    ("", r"\\([^0-9A-Za-z\s])"),
    ("", r"<(https?://[^\s>]+)>"),
    ("", r"""(https?://[^\s<]+[^<.,:;"')\]\s])"""),
    ("code", r"(?:(?=(`+))\1)(.*?[^`])\1(?!`)"),
]
EMPHASIS = [
    ("italic", r"\*(?=\S)((?:\*\*|\\.|\s+(?:\\.|[^\s*\\]|\*\*)|[^\s*\\])+?)\*(?!\*)"),
    ("italic", r"_((?:__|\\.|[^\\_])+?)_(?![A-Za-z0-9_])"),
    ("bold", rf"\*\*({CHARACTER}+?)\*\*(?!\*)"),
    ("underline", rf"__({CHARACTER}+?)__(?!_)"),
    ("struck", r"~~(.+?)~~(?!_)"),
]
HIDDEN = [("spoiler", r"\|\|.+?\|\|"), ("mention", r"<(?:@|#|t:)\d+(?::\w)?>"), ("emoji", r":(?:thread|key|b|100):")]
BLOCKS, VERBATIM, EMPHASIS, HIDDEN = (
    [(style, re.compile(pattern, re.DOTALL)) for style, pattern in rules]
    for rules in (BLOCKS, VERBATIM, EMPHASIS, HIDDEN)
)
LINK = re.compile(r"\[((?:[^\[\]]|\[[^\[\]]*\])*)\]\(<?https?://[^\s)]+\)")
PLAIN = re.compile(r"[^\n][A-GI-Za-gi-z0-9 ]*|\n")


def _matches(rules, text, at):
    return [(style, found) for style, pattern in rules if (found := pattern.match(text, at))]


def read(text, styles=()):
    """Each stretch of visible text, with its styles."""
    at, seen = 0, []
    while at < len(text):
        blocks = _matches(BLOCKS, text, at) if at == 0 or text[at - 1] == "\n" else []
        if blocks := [(style, found) for style, found in blocks if style not in styles]:
            style, found = blocks[0]
            is_by_line = style == "quote" and not found[0].lstrip().startswith(">>>")
            seen += read(re.sub(r"(?m)^ *> ", "", found[1]) if is_by_line else found[1], (*styles, style))
        elif verbatim := _matches(VERBATIM, text, at):
            style, found = verbatim[0]
            seen.append((found.groups()[-1], (*styles, style) if style else styles))
        elif found := LINK.match(text, at):
            seen += read(found[1], (*styles, "link"))
        elif emphasis := _matches(EMPHASIS, text, at):
            style, found = max(emphasis, key=lambda each: each[1].end())
            seen += read(found[1], (*styles, style))
        elif hidden := _matches(HIDDEN, text, at):
            style, found = hidden[0]
            seen.append(("▒", (*styles, style)))
        else:
            found = PLAIN.match(text, at)
            seen.append((found[0], styles))
        at = found.end()
    return seen


def visible(text, style=None):
    """All that can be read, or only what has `style`."""
    return "".join(words for words, styles in read(text) if style in (None, *styles)).replace("\u200b", "")
