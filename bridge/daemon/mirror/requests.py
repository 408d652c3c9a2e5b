"""How a request for approval, a question or a plan is shown, which buttons answer it, and what writing at it means."""

import re
from collections.abc import Sequence
from dataclasses import replace

from bridge.base.model import Ask, FileEdit, Question, Response, ToolUse
from bridge.base.redact import redact
from bridge.daemon.mirror.markdown import MESSAGE_LIMIT, code_block, cut_parts, escape, inline_code, length
from bridge.daemon.mirror.markdown.reflow import reflow_start
from bridge.daemon.mirror.posts import Action, Button, Post, shown
from bridge.daemon.protocols import Reach
from bridge.daemon.wording import digest, is_slash_command, project_name

MAX_BUTTONS = 25  # of a message
MAX_LABEL = 80
MAX_READABLE_LABEL = 30  # a phone cuts a longer label, so the options are then listed in the text too
MAX_PICK_BUTTONS = 5  # a question with more options gets a form
MAX_FIELDS, MAX_MENU_OPTIONS = 5, 25  # of a form, and of each of its menus
MAX_OPTIONS_TEXT = 700  # characters of the list of options that stay in view below a request that is cut
MAX_SETTLED_TEXT = 600  # characters of an approval that stay in view once it is settled

NEEDS_DESK = "This needs the desk."
HIDES_CODE = "What is hidden as a secret here could be more that the shell runs."
TOO_LONG = "This is too long to show whole."
PRIVATE = "Part of this is private, and is not shown."
NOTHING_SHOWN = "The agent has not said what it wants to do."
CAN_CONTINUE = "Or press Continue to go on in a new chat."
OR_WRITE = "Or answer by writing here."
OR_REDIRECT = "Or write what it should do instead."
IN_FILE = "-# ⋯ The file has all of it."
_SHELL_SYNTAX = re.compile(r"[;&|`(<>\n]")


def ask_subject(call: ToolUse) -> str:
    """Name a call's request for its buttons, so that a press cannot answer one that was not shown."""
    if call.ask and call.ask.id:
        return digest(call.ask.id)
    return digest(call.call_id, call.ask.text if call.ask and call.ask.kind == "approval" else "")


def ask_key(prompt_id: str, call: ToolUse) -> str:
    """Return the key of the post that shows a call's request."""
    return f"ask:{digest(prompt_id, ask_subject(call))}"


def summarize_request(ask: Ask) -> str:
    """Say in a few unredacted words what a request is about."""
    if ask.is_withheld and not (ask.text or ask.edits):
        return "something private"
    if ask.questions:
        return "\n".join(question.prompt for question in ask.questions)
    if ask.edits and not ask.text:
        return "Edit " + ", ".join(project_name(edit.path) for edit in ask.edits)
    return ask.title or ask.text


def is_choice(ask: Ask) -> bool:
    """Return whether a request for permission is really a question, with an option for each answer."""
    return ask.kind == "approval" and sum(option.kind == "allow_once" for option in ask.options) > 1


def explain_unseen(ask: Ask) -> str | None:
    """Say why a request cannot be allowed from a thread, or return None if the thread shows all of it."""
    if ask.is_withheld:
        return PRIVATE
    if ask.is_cut:
        return TOO_LONG
    if ask.kind != "approval":
        return None
    if not (ask.text or ask.title or ask.edits):
        return NOTHING_SHOWN
    is_command = not ask.title
    if is_command and _SHELL_SYNTAX.findall(ask.text) != _SHELL_SYNTAX.findall(redact(ask.text)):
        return HIDES_CODE
    return None


# Posts


def open_request_post(
    heading: str,
    call: ToolUse,
    workspace: str | None,
    reach: Reach,
    can_continue: bool,
    can_answer_question: bool = True,
) -> Post:
    """Return the post for a request that waits, with the buttons that can answer it."""
    assert call.ask
    subject = ask_subject(call)
    if call.ask.id and not reach.obstacle:
        buttons, footer = _offer_held(call.ask, subject)
    else:
        buttons, footer = _offer_in_editor(call.ask, subject, reach, can_answer_question)
    if can_continue and "the desk" in footer:
        buttons, footer = [*buttons, Button("continue", subject)], f"{footer} {CAN_CONTINUE}"
    return replace(request_post(heading, call.ask, workspace, footer), buttons=tuple(buttons))


def request_post(heading: str, ask: Ask, workspace: str | None, footer: str = "") -> Post:
    """Show a request in one post. A long one shows its start, with the whole in a file."""
    whole, options = _describe_request(ask, workspace), _list_options(ask)
    body, is_whole = (whole, True) if ask.kind == "approval" else reflow_start(whole)
    footer = footer and f"-# {footer}"
    text = _join_lines(heading, body, options, footer)
    if is_whole and length(text) <= MESSAGE_LIMIT:
        return Post(text)
    ending = _join_lines(IN_FILE, _take_start(options, MAX_OPTIONS_TEXT), footer)
    room = MESSAGE_LIMIT - length(heading) - length(ending) - len("\n\n")
    return Post(_join_lines(heading, _take_start(body, room), ending), file=_join_lines(whole, options))


def settled_request_post(outcome: str, call: ToolUse, workspace: str | None) -> Post:
    """Return what a request's post is edited into. The turn can then go on in the same message."""
    assert call.ask
    if call.ask.kind == "approval":
        body = _describe_request(replace(call.ask, details=()), workspace)
        start = _take_start(body, MAX_SETTLED_TEXT)
        post = Post(_join_lines(outcome, start, "-# ⋯" if length(body) > MAX_SETTLED_TEXT else ""))
    else:
        post = request_post(outcome, replace(call.ask, options=()), workspace)
    return replace(post, is_prose=True, is_settled_request=True)


def describe_outcome(call: ToolUse) -> str:
    """Say how a call's request was settled, as the heading of its post."""
    ask = call.ask
    assert ask
    answer = f": {escape(shown(ask.answer, 300))}" if ask.answer else ""
    if ask.was_rejected:
        return "🚫 **Not answered**" if ask.kind == "question" else f"🚫 **Rejected**{answer}"
    went_ahead = ask.was_accepted if ask.id else not ask.is_open and call.status != "cancelled"
    if not went_ahead:
        return "⏹️ **No longer waiting**"
    if ask.kind == "question":
        return f"✅ **Answered**{answer}"
    if answer:
        return f"✅ **Chosen**{answer}"
    if ask.kind == "plan":
        return "✅ **Plan accepted**" if ask.id else "☑️ **Settled in Cursor**"
    return "✅ **Approved**"


def _join_lines(*parts: str) -> str:
    return "\n".join(part for part in parts if part)


def _take_start(text: str, room: int) -> str:
    return next(cut_parts(text, room), "")


def _describe_request(ask: Ask, workspace: str | None) -> str:
    """Return all that a request says, as redacted Markdown."""
    details = [f"-# {escape(_spell_out(detail))}" for detail in ask.details]
    if ask.kind != "approval":
        blocks = [redact(ask.text), *map(_describe_question, ask.questions)]
        return _join_lines("\n\n".join(block for block in blocks if block), *details)
    if not (ask.text or ask.title or ask.edits or ask.id or ask.is_withheld):
        return code_block("(Cursor has not saved what it wants to run.)")
    return _join_lines(
        ask.title and f"**{escape(_spell_out(ask.title))}**",
        _describe_edits(ask.edits, workspace),
        ask.text and code_block(_spell_out(ask.text)),
        *details,
    )


def _describe_edits(edits: tuple[FileEdit, ...], workspace: str | None) -> str:
    """Name every file ahead of any diff, so that cutting a long request hides none."""
    names, diffs = [], []
    for edit in edits:
        path = edit.path
        if workspace:
            path = re.sub(rf"^{re.escape(workspace)}[/\\]", "", path)
        path = _spell_out(path)
        counts = f" +{edit.added} −{edit.removed}" if edit.added or edit.removed else ""
        names.append(f"✏️ {inline_code(path)}{counts}")
        if edit.diff:
            diffs.append(_join_lines(f"=== {path}" if len(edits) > 1 else "", _spell_out(edit.diff).rstrip("\n")))
    return _join_lines(*names, code_block("\n".join(diffs), "diff") if diffs else "")


def _describe_question(question: Question) -> str:
    lines = [f"**{redact(question.prompt)}**" + (" (choose any)" if question.allow_multiple else "")]
    for place, option in enumerate(question.options):
        description = question.descriptions[place] if question.descriptions else ""
        lines.append(redact(f"{place + 1}. {option}" + (f" — {description}" if description else "")))
    return "\n".join(lines)


def _spell_out(text: str) -> str:
    """Redact a text, and show the invisible and reordering characters that would make it look like another."""
    lines = redact(text).replace("\r\n", "\n")
    return "".join(each if each.isprintable() or each in "\n\t" else f"<U+{ord(each):04X}>" for each in lines)


# Buttons


def _offer_in_editor(ask: Ask, subject: str, reach: Reach, can_answer_question: bool) -> tuple[list[Button], str]:
    """Return the buttons and the footer for a request that Cursor holds."""
    if ask.kind != "approval":
        if reach.obstacle or not (ask.kind == "plan" or can_answer_question):
            return [], f"{NEEDS_DESK} It cannot be answered safely from here."
        return [], "Answer by writing here."
    if reach.obstacle:
        return [], f"{NEEDS_DESK} {reach.obstacle}"
    if not ask.text and not ask.is_withheld:
        return [], NEEDS_DESK
    if unseen := explain_unseen(ask):
        return [Button("reject", subject)], f"{unseen} Approving it needs the desk."
    return [Button("approve", subject), Button("reject", subject)], ""


def _offer_held(ask: Ask, subject: str) -> tuple[list[Button], str]:
    """Return the buttons and the footer for a request that the bridge holds."""
    if ask.kind == "question":
        buttons = _offer_answers(ask, subject)
        footer = "Answer by writing here."
        if buttons:
            footer = OR_WRITE if len(ask.questions) == 1 else OR_REDIRECT
        return [*buttons, Button("reject", subject, "Decline")], footer
    buttons = _offer_options(ask, subject)
    if unseen := explain_unseen(ask):
        refusals = [button for button in buttons if button.action == "reject"]
        return refusals, f"{unseen} So it cannot be allowed from here. Write what it should do instead."
    if not ask.takes_writing:
        return buttons, ""
    return buttons[:MAX_BUTTONS], OR_WRITE if is_choice(ask) else OR_REDIRECT


def _offer_options(ask: Ask, subject: str) -> list[Button]:
    """Return Approve and Reject where the request has one such option, and every other option under its own name."""
    buttons = []
    if ask.find_only("allow_once") is not None:
        buttons.append(Button("build" if ask.kind == "plan" else "approve", subject))
    if ask.find_only("reject_once") is not None:
        buttons.append(Button("reject", subject))
    is_numbered = _could_be_confused(ask)
    for number, place in enumerate(_list_named(ask), 1):
        option = ask.options[place]
        action: Action = "always"
        if option.rejects:
            action = "decline"
        elif option.kind == "allow_once":
            action = "pick"
        label = f"{number}. {option.name}" if is_numbered else option.name
        buttons.append(Button(action, f"{subject}.{place}", shown(label, MAX_LABEL)))
    return buttons


def _list_named(ask: Ask) -> list[int]:
    """Return the places of the options for which neither Approve nor Reject stands."""
    plain = ask.find_only("allow_once"), ask.find_only("reject_once")
    return [place for place in range(len(ask.options)) if place not in plain]


def _could_be_confused(ask: Ask) -> bool:
    """Return whether some option's label would be empty, or the same as another button's."""
    labels = [shown(ask.options[place].name, MAX_LABEL).casefold() for place in _list_named(ask)]
    return len(set(labels)) < len(labels) or any(label in ("", "approve", "build", "reject") for label in labels)


def _list_options(ask: Ask) -> str:
    """List the options in the agent's own words, where the buttons alone would leave a reader unsure."""
    options = [ask.options[place] for place in _list_named(ask)]
    could_be_confused = _could_be_confused(ask)
    is_long = any(len(option.name) > MAX_READABLE_LABEL for option in options)
    if explain_unseen(ask) or not (could_be_confused or is_long or is_choice(ask)):
        return ""
    lines = ["-# Options"]
    for number, option in enumerate(options, 1):
        marker = f"{number}." if could_be_confused or is_choice(ask) else "-"
        kind = f" ({escape(shown(option.kind.replace('_', ' '), 20))})" if could_be_confused else ""
        lines.append(f"{marker} {escape(_spell_out(option.name))}{kind}")
    return "\n".join(lines)


def _offer_answers(ask: Ask, subject: str) -> list[Button]:
    if not ask.questions or explain_unseen(ask):
        return []
    first, *others = ask.questions
    if not (others or first.allow_multiple) and 0 < len(first.options) <= MAX_PICK_BUTTONS:
        labels = (shown(f"{place + 1}. {option}", MAX_LABEL) for place, option in enumerate(first.options))
        return [Button("pick", f"{subject}.{place}", label) for place, label in enumerate(labels)]
    fits = all(len(each.options) <= MAX_MENU_OPTIONS and (each.options or each.takes_text) for each in ask.questions)
    return [Button("form", subject)] if fits and len(ask.questions) <= MAX_FIELDS else []


# Writing at a request


def read_written_choice(ask: Ask, text: str) -> int | None:
    """Return the place of the option that a message names, where the request is a choice among answers."""
    if not is_choice(ask) or explain_unseen(ask):
        return None
    places = _list_named(ask)
    found = _find_option([ask.options[place].name for place in places], text)
    return None if found is None else places[found]


def read_written_answer(ask: Ask, text: str) -> Response | None:
    """Return what a message answers to a request's only question, or None if that takes no such answer."""
    if len(ask.questions) != 1 or explain_unseen(ask) or is_slash_command(text):
        return None
    question = ask.questions[0]
    if (place := _find_option(question.options, text)) is not None:
        return Response((place,))
    if question.allow_multiple:
        places = [_find_option(question.options, part) for part in text.split(",")]
        if None not in places:
            return Response(tuple(dict.fromkeys(place for place in places if place is not None)))
    return Response(text=text) if question.takes_text else None


def _find_option(names: Sequence[str], text: str) -> int | None:
    """Return the place of the one option that has this name or this number. In any doubt there is none."""
    wanted, plain = text.strip().removesuffix(".").casefold(), [name.strip().casefold() for name in names]
    places = [place for place, name in enumerate(plain) if name == wanted]
    if not any(name[:1].isdigit() for name in plain):  # where "3" could be an amount
        places += [place for place in range(len(plain)) if str(place + 1) == wanted]
    return places[0] if len(places) == 1 else None
