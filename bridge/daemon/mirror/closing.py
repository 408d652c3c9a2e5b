"""How a turn closes: which of its prose is the answer, whether that ends by asking, and the words for its ping."""

import re
from collections.abc import Sequence

from bridge.base.model import Bubble
from bridge.base.redact import redact
from bridge.daemon.mirror.markdown import clip, take_ending

ENDING_CHARACTERS = 3000  # how much of an answer is looked at
MAX_AFTERWORD = 160  # characters of prose after a question that still leave it the last word; options are free
MAX_SUMMARY = 200  # characters, which is about what a phone's notification shows
MAX_PARAGRAPH = 1000  # whose start still counts as closing words
MAX_CALLS_AFTER_ANSWER = 2  # such as a last look at the tests, before a word of farewell

_NOT_PROSE = re.compile(r"`[^`\n]*`|https?://\S*[^\s?]")
_ASKS = re.compile(
    r"""(?<![\s?])\?+(?![\w.=?:/;,(\[-])|\s\?(?=[*_]*$)|[？؟]"""
    r"|\b(?:(?:let me know|tell me) (?:which|whether|if (?:i should|you(?:['’]d| would)? (?:like|want|prefer) me))"
    r"|please (?:confirm|choose|pick)|say the word|(?:need|awaiting) your (?:go-ahead|confirmation|approval))\b",
    re.IGNORECASE,
)
_OPTION = re.compile(r"^(?:[ \t]*+(?:[-*+•]|\**\(?\w{1,2}[.)])|[ \t]{2}|\|).*$", re.MULTILINE)
_SIGN_OFF = re.compile(
    r"(?!.*(?:\bbut\b|: ))"  # which would add something
    r"\W*(?:(?:just |please )?let me know|feel free to (?:ask|reach|let|tell|ping)|hope (?:this|that|it) helps"
    r"|happy to|i['’]m (?:here|happy to)"
    r"|if you (?:need|want|have|['’]d like|would like) any)\b[^\n]{0,120}",
    re.IGNORECASE,
)
_GOES_ON = re.compile(r"\? +(?:let me(?! know)|let['’]s|i['’]ll|i will|checking|looking)\b[^?]*$", re.IGNORECASE)
_NO_SENTENCE = re.compile(r"^[ \t]*+(?:\|.*|[-*_=─ ]{3,})$", re.MULTILINE)  # a table's row, or a rule
_LINE_MARKS = re.compile(r"^[ \t>]*+(?:#{1,6} +)?", re.MULTILINE)
_BULLET = re.compile(r"^[-*+•] +(?:\[[ xX]\] )?", re.MULTILINE)
_SENTENCE_END = re.compile(r"(?<=[.!]) +(?=[A-Z])|(?<=[。！])")


def find_closing_question(answer: str) -> str:
    """Return the line with which an answer ends by asking, or "". It errs toward finding one, which costs a tap."""
    lines = take_closing_prose(answer).splitlines()
    afterword = 0
    for line in reversed(lines):
        prose = _NOT_PROSE.sub("code", line).strip()
        is_option = bool(_OPTION.match(line))
        if found := list(_ASKS.finditer(prose)):
            afterword += 0 if is_option else len(prose) - found[-1].end()
            return " ".join(line.split()) if afterword <= MAX_AFTERWORD else ""
        afterword += 0 if is_option else len(prose)
        if afterword > MAX_AFTERWORD:
            break
    return ""


def is_put_to_user(prose: str) -> bool:
    """Return whether prose ends with a question for the user.

    "Is it cached? Let me check." is none, since the agent answers it itself.
    """
    question = find_closing_question(prose)
    return bool(question) and not _GOES_ON.search(question)


def take_closing_prose(answer: str) -> str:
    """Return the end of an answer, without its blocks of code."""
    return "\n".join(answer.split("```")[::2])[-ENDING_CHARACTERS:]


def list_answer_bubbles(bubbles: Sequence[Bubble]) -> list[Bubble]:
    """Return the bubbles with which a turn answers. The last is often only an afterword to the one before."""
    answer: list[Bubble] = []
    calls = 0  # since the piece in hand
    for bubble in reversed(bubbles):
        calls += sum(tool.kind != "todo" for tool in bubble.tools)
        if bubble.role != "assistant" or bubble.is_injected or not bubble.text.strip():
            continue
        if answer and calls and not _is_afterword(answer[-1].text, bubble.text, calls):
            break
        answer.append(bubble)
        calls = 0
    return [bubble for bubble in reversed(answer) if not is_sign_off(bubble.text)] or answer[:1]


def _is_afterword(text: str, before: str, calls: int) -> bool:
    is_dwarfed = len(text) <= MAX_AFTERWORD and len(before) > 2 * MAX_AFTERWORD
    return is_sign_off(text) or (is_dwarfed and calls <= MAX_CALLS_AFTER_ANSWER)


def is_sign_off(text: str) -> bool:
    """Return whether a text is only a farewell, such as "Hope this helps"."""
    return bool(_SIGN_OFF.fullmatch(text.strip())) and not find_closing_question(text)


def summarize_answer(answer: str) -> str:
    """Summarize an answer in one line of redacted Markdown: its question, or else its last paragraphs."""
    # Redacted with the lines before it, which can be what shows a word to be a secret.
    ending = take_closing_prose(answer)
    prose = redact(ending)
    if question := find_closing_question(prose):
        return _lead_with_asking(_flatten(_BULLET.sub("", question)))
    blocks = re.split(r"\n\s*\n", _NO_SENTENCE.sub("", prose))
    paragraphs = list(filter(None, map(_flatten, blocks)))
    is_cut = len(ending) == ENDING_CHARACTERS and len(paragraphs) > 1  # so the first could begin inside a secret
    candidates = [each for each in paragraphs[is_cut:] if not is_sign_off(each)]
    *earlier, summary = candidates or paragraphs[-1:] or [""]
    if len(summary) > MAX_PARAGRAPH:
        return f"… {take_ending(summary, MAX_SUMMARY)}"
    if earlier and (summary.startswith(("•", "1. ")) and earlier[-1].endswith(":")):  # a list needs its introduction
        summary = f"{earlier.pop()} {summary}"
    while earlier and len(earlier[-1]) + len(summary) < MAX_SUMMARY:
        summary = f"{earlier.pop()} {summary}"
    return _clip_at_break(summary)


def _flatten(paragraph: str) -> str:
    plain = _BULLET.sub("• ", _LINE_MARKS.sub("", paragraph))
    parts = plain.split("`")
    parts[::2] = [part.replace("**", "") for part in parts[::2]]
    return " ".join("`".join(parts).split())


def _lead_with_asking(line: str) -> str:
    """Drop the sentences ahead of a question until a notification has room for it."""
    sentences = _SENTENCE_END.split(line)
    while len(" ".join(sentences)) > MAX_SUMMARY // 2 and sentences[1:] and not find_closing_question(sentences[0]):
        del sentences[0]
    line = " ".join(sentences)
    return line if len(line) <= 2 * MAX_SUMMARY else f"…{line[-2 * MAX_SUMMARY :]}"


def _clip_at_break(text: str) -> str:
    """Shorten a text for a notification: after a sentence if that keeps enough of it, or else after a word."""
    short = clip(text, MAX_SUMMARY)
    if short == text:
        return text
    for mark in (". ", " "):
        cut = short.rfind(mark, MAX_SUMMARY // 2)
        if cut > 0:
            return f"{short[: cut + 1].rstrip()} …"
    return short
