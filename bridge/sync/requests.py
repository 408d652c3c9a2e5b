"""How a request for approval, a question or a plan is shown, and which buttons can answer it."""

import re
from dataclasses import replace

from bridge.live import Reach
from bridge.model import Ask
from bridge.redact import redact
from bridge.sync.markdown import code_block
from bridge.sync.posts import CONSENTS, Button, Post, posts_for, shown

MOST_BUTTONS = 5  # in a row
MOST_FIELDS, MOST_OPTIONS = 5, 25  # of a form, and of each of its menus

NEEDS_DESK = "This needs the desk."
HIDES_CODE = "What is hidden as a secret here could be more that the shell runs."
TOO_LONG = "This command is too long to show whole."
OUTLASTS = "Always allow outlasts this chat, and can cover every use of that program."
CAN_CONTINUE = "Or press Continue to go on in a new chat."
_SHELL_SYNTAX = re.compile(r"[;&|`(<>\n]")


def ask_text(ask: Ask) -> str:
    if ask.kind == "approval":
        return code_block(_spelled_out(ask.text) or "(Cursor has not saved what it wants to run.)")
    blocks = [redact(ask.text)]
    for question in ask.questions:
        options = (f"{number}. {redact(option)}" for number, option in enumerate(question.options, 1))
        hint = " (choose any)" if question.allow_multiple else ""
        blocks.append("\n".join([f"**{redact(question.prompt)}**{hint}", *options]))
    return "\n\n".join(block for block in blocks if block)


def _spelled_out(command: str) -> str:
    """Invisible characters, and those that reorder a line, would make a command look like another."""
    lines = redact(command).replace("\r\n", "\n")
    return "".join(each if each.isprintable() or each in "\n\t" else f"<U+{ord(each):04X}>" for each in lines)


def ask_posts(heading: str, ask: Ask, subject: str, reach: Reach, can_continue: bool) -> list[Post]:
    offer = _offer_decision if ask.kind == "approval" else _offer_answers
    buttons, footer = offer(ask, subject, reach)
    if can_continue and "the desk" in footer:
        buttons, footer = [*buttons, Button("continue", subject)], f"{footer} {CAN_CONTINUE}"
    *first, last = posts_for(f"{heading}\n{ask_text(ask)}\n{footer and '-# ' + footer}")
    # Discord may refuse an earlier post, and nobody should approve what they cannot read.
    if first and last.file is None and any(button.action in CONSENTS for button in buttons):
        last = replace(last, file=ask_text(ask))
    return [*first, replace(last, buttons=tuple(buttons))]


def _offer_decision(ask: Ask, subject: str, reach: Reach) -> tuple[list[Button], str]:
    approve, reject = Button("approve", subject), Button("reject", subject)
    if reach.obstacle:
        return [], f"{NEEDS_DESK} {reach.obstacle}"
    if not ask.text:
        return ([reject], "") if ask.is_held else ([], NEEDS_DESK)
    if ask.is_cut or _SHELL_SYNTAX.findall(ask.text) != _SHELL_SYNTAX.findall(redact(ask.text)):
        rest = "Reject it, and ask for another." if ask.is_held else "Approving it needs the desk."
        return [reject], f"{TOO_LONG if ask.is_cut else HIDES_CODE} {rest}"
    if ask.can_always:
        return [approve, reject, Button("always", subject)], OUTLASTS
    return [approve, reject], ""


def _offer_answers(ask: Ask, subject: str, reach: Reach) -> tuple[list[Button], str]:
    if reach.obstacle or not (ask.kind == "plan" or reach.can_answer_question):
        return [], f"{NEEDS_DESK} It cannot be answered safely from here."
    buttons: list[Button] = []
    if ask.is_held and ask.kind == "plan":
        buttons = [*[Button("build", subject)] * (not ask.is_cut), Button("reject", subject)]
    elif ask.is_held and ask.questions:
        first, *others = ask.questions
        if not (others or first.allow_multiple) and len(first.options) <= MOST_BUTTONS:
            labels = (shown(f"{place + 1}. {option}", 80) for place, option in enumerate(first.options))
            buttons = [Button("pick", f"{subject}.{place}", label) for place, label in enumerate(labels)]
        elif len(ask.questions) <= MOST_FIELDS and all(0 < len(each.options) <= MOST_OPTIONS for each in ask.questions):
            buttons = [Button("form", subject)]
    return buttons, "Or answer by writing here." if buttons else "Answer by writing here."
