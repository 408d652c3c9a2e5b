"""Finds the secrets that are known by their shape: providers' tokens and private keys."""

import re
from collections.abc import Iterator
from functools import cache

from bridge.base.redact.syntax import Span, compile_once
from bridge.base.redact.values import is_random


@cache
def _compile_token(prefix: str, rest: str) -> re.Pattern[str]:
    """Compile the pattern for one provider's token. The prefix leads, so that the engine skips ahead to it."""
    literal = re.escape(prefix)
    starts = (
        rf"(?<![\w-]{literal})",  # a word
        rf"(?<=\\[nrt]{literal})|(?<=%3D{literal})",  # what follows an escape
        rf"(?<=(?<![\w-])-{literal})",  # a line that a diff removes
        rf"(?<=_{literal})(?=[A-Za-z0-9-]{{1,200}}+_(?!\w))",  # italics
    )
    starts_word = f"(?:{'|'.join(starts)})"
    return re.compile(rf"{literal}{starts_word}{rest}[\w-]*+", re.ASCII)


_PREFIXED = {
    "sk-": r"(?=[\w-]{0,80}?(?:[A-Z]|[a-z0-9]{20}))[\w-]{20}",  # OpenAI, Anthropic and their imitators
    "sk_": r"(?:(?:live|test)_[A-Za-z0-9]{16}|[a-f0-9]{40})",  # Stripe, ElevenLabs
    "rk_": r"(?:live|test)_[A-Za-z0-9]{16}",
    "whsec_": r"[A-Za-z0-9+/=]{24,}+",
    **dict.fromkeys(("ghp_", "gho_", "ghu_", "ghs_", "ghr_"), r"[A-Za-z0-9]{30}"),
    "github_pat_": r"\w{30}",
    **dict.fromkeys(("glpat-", "gldt-", "glrt-", "glptt-"), r"[\w-]{20}"),
    "xox": r"[abeprs]-\d[\w-]{10}",
    "xapp-": r"\d-[\w-]{10}",
    "AKIA": r"[A-Z0-9]{16}\b",
    "ASIA": r"[A-Z0-9]{16}\b",
    "AIza": r"[\w-]{35}",
    "GOCSPX-": r"[\w-]{20}",
    "ya29.": r"[\w.-]{30,}+",
    "npm_": r"[A-Za-z0-9]{36}",
    "pypi-": r"AgE[\w-]{40}",
    "hf_": r"[A-Za-z0-9]{30}",
    "gsk_": r"[A-Za-z0-9]{40}",
    "xai-": r"[A-Za-z0-9]{40}",
    "pplx-": r"[A-Za-z0-9]{40}",
    "r8_": r"[A-Za-z0-9]{36}",
    "key_": r"[a-f0-9]{64}",  # Cursor
    "crsr_": r"[A-Za-z0-9]{32}",
    "SG.": r"[\w-]{22}\.[\w-]{40}",
    **dict.fromkeys(("doo_v1_", "dop_v1_", "dor_v1_"), r"[a-f0-9]{64}"),
    "dckr_pat_": r"[\w-]{20}",
    **dict.fromkeys(("shpat_", "shpca_", "shppa_", "shpss_"), r"[a-f0-9]{32}"),
    "sbp_": r"[a-f0-9]{40}",
    "sb_secret_": r"[\w-]{20}",
    "lin_api_": r"[A-Za-z0-9]{32}",
    "ntn_": r"[A-Za-z0-9]{40}",
    "hvs.": r"[\w-]{40}",
    "dapi": r"[a-f0-9]{32}",  # Databricks
    "glsa_": r"[A-Za-z0-9]{32}_",  # Grafana
    "ATATT3": r"[\w=-]{60,}+",  # Atlassian
    "tskey-": r"[a-z]{3,8}-[A-Za-z0-9]{8,20}-[A-Za-z0-9]{20}",  # Tailscale
    "PMAK-": r"[a-f0-9]{24}-[a-f0-9]{34}",  # Postman
    "dp.": r"(?:st|pt|sa|ct)\.(?:[\w-]{1,35}\.)?[A-Za-z0-9]{40}",  # Doppler
    "re_": r"(?=\w{0,32}[A-Z])[A-Za-z0-9]{8}_[A-Za-z0-9]{24}",  # Resend
    "AGE-SECRET-KEY-1": r"[A-Z0-9]{50}",
    "eyJ": r"[\w-]{8,}+\.[\w-]{2,}+(?>(?:\.[\w-]++){1,3})",  # a JWT
}
PREFIXES = tuple(_PREFIXED)

# These two have no prefix, so they are found by their middle, and their start is looked up afterwards.
_MIDDLES = [
    (re.compile(r"[MNO][\w-]{22,27}\Z", re.ASCII), re.compile(r"\.[A-Z][\w-]{5}\.[\w-]{27,}+", re.ASCII)),  # Discord
    (re.compile(r"\d{8,10}\Z", re.ASCII), re.compile(r":AA[\w-]{33,}+", re.ASCII)),  # Telegram
]

# What parts a key's lines: line ends, escaped or not, and the margins of diffs, listings and string literals.
_KEY_MARGIN = r"(?>(?:\\++[nr]|[^A-Za-z0-9/]|\d{1,6}+(?=[|:→\t ])){0,60})"
_KEY_NOTE = r"(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]{0,100}+"
_KEY_LINE = r"[A-Za-z0-9+/=]"
_LAST_LINES = rf"(?:(?:{_KEY_MARGIN}(?!END ){_KEY_LINE}++){{1,2}}?(?={_KEY_MARGIN}END ))?"
_PRIVATE_KEY = (
    rf"-----BEGIN [A-Z0-9 ]{{0,20}}PRIVATE KEY(?: BLOCK)?-----(?>(?:{_KEY_MARGIN}{_KEY_NOTE}){{0,4}}){_KEY_MARGIN}"
    rf"({_KEY_LINE}{{20,}}+(?>(?:{_KEY_MARGIN}{_KEY_LINE}{{20,}}+)*){_LAST_LINES})"
)
# A diff or `tail` can show a key without its start, or a new key straight after the old one's short last line.
_KEY_ENDING = (
    rf"(?:(?<![A-Za-z0-9/\\])|(?<=\\[nr]))([A-Za-z0-9/]{_KEY_LINE}{{39,}}+"
    rf"(?>(?:(?:{_KEY_MARGIN}(?!END ){_KEY_LINE}{{1,19}}+)??{_KEY_MARGIN}{_KEY_LINE}{{20,}}+)*){_LAST_LINES})"
    rf"({_KEY_MARGIN}END [A-Z0-9 ]{{0,20}}PRIVATE KEY)?"
)
# A hunk can show neither end of a key. Its lines have 64 or 70 characters, and a leading + passes for margin.
_FULL_LINE = rf"[A-Za-z0-9/]{_KEY_LINE}{{60,69}}+(?!{_KEY_LINE})"
_LINE_BREAK = rf"(?=[^A-Za-z0-9/\n]{{0,8}}?(?:\n|\\[nr])){_KEY_MARGIN}"
_KEY_MIDDLE = (
    rf"(?P<public>BEGIN (?![A-Z0-9 ]{{0,20}}PRIVATE KEY)[A-Z0-9 ]{{1,40}}-----"
    rf"(?>(?:{_KEY_MARGIN}{_KEY_NOTE}){{0,4}}){_KEY_MARGIN})?"
    rf"(?:(?<![A-Za-z0-9/\\])|(?<=\\[nr]))"
    rf"(?P<lines>{_FULL_LINE}(?>(?:{_LINE_BREAK}{_FULL_LINE})+)(?:{_LINE_BREAK}{_KEY_LINE}{{20,}}+)?)"
)
_MIN_KEY_LINE_CHARS = 61

# No secret of a known shape is shorter than this run, and looking only in such runs spares most of a text.
_AS_RUNS = bytes(ord("x" if re.match(rb"[\w.+/=:-]", bytes([byte])) else " ") for byte in range(256))
_LONG_RUN = re.compile(b"x" * 16 + b"x*")


def find_shaped(text: str) -> Iterator[Span]:
    """Yield the span of each provider's token and private key."""
    runs = _LONG_RUN.finditer(text.encode("ascii", "replace").translate(_AS_RUNS))
    long_words = " ".join([text[run.start() : run.end()] for run in runs])
    for prefix, rest in _PREFIXED.items() if long_words else ():
        if prefix in long_words:
            yield from (found.span() for found in _compile_token(prefix, rest).finditer(text))
    for head, middle in _MIDDLES if long_words else ():
        for found in middle.finditer(text):
            start = head.search(text, max(0, found.start() - 28), found.start())
            if start and is_random(text[start.start() : found.end()]):
                yield start.start(), found.end()
    if "PRIVATE KEY" in text:
        yield from (found.span(1) for found in compile_once(_PRIVATE_KEY).finditer(text))
        yield from (found.span(1) for found in compile_once(_KEY_ENDING).finditer(text) if found[2])
    if any(len(word) >= _MIN_KEY_LINE_CHARS for word in long_words.split()):
        yield from _find_key_middles(text)


def _find_key_middles(text: str) -> Iterator[Span]:
    """Find wrapped base64 that nothing shows to be public, as a certificate's heading does. Hashes have one case."""
    for found in compile_once(_KEY_MIDDLE).finditer(text):
        first_line = found["lines"][:_MIN_KEY_LINE_CHARS]
        if not found["public"] and not first_line.islower() and not first_line.isupper() and is_random(first_line):
            yield found.span("lines")
