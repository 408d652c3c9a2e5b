"""Reads what an agent says of its session: its commands, its options beyond model and mode, and its usage."""

import re
from dataclasses import replace

from bridge.base.usage import as_number
from bridge.cursor.decoding import record, records, string
from bridge.cursor.layouts.headless import AgentCommand, AgentOption, HeadlessRecord
from bridge.daemon.agents.acp.content import Json
from bridge.daemon.protocols import Choice, SetOption

MAX_COMMANDS = 1000
MAX_DESCRIPTION = 150  # characters, a little more than one choice in Discord holds
MAX_TOKENS = 100_000_000
MAX_COST = 100_000_000  # with room for a currency of small units

_COMMAND_NAME = re.compile(r"\S{1,200}")
_CURRENCY = re.compile(r"[A-Z]{3}")


def read_commands(update: Json) -> tuple[AgentCommand, ...]:
    """Return the commands of an `available_commands_update`, each once. One that could not be typed is left out."""
    commands: dict[str, AgentCommand] = {}
    for entry in records(update.get("availableCommands"))[:MAX_COMMANDS]:
        name = string(entry.get("name")).removeprefix("/")
        if _COMMAND_NAME.fullmatch(name) and name not in commands:
            description, hint = string(entry.get("description")), string(record(entry.get("input")).get("hint"))
            commands[name] = AgentCommand(name, description[:MAX_DESCRIPTION], hint[:MAX_DESCRIPTION])
    return tuple(commands.values())


def read_options(message: Json) -> tuple[AgentOption, ...]:
    """Return the `configOptions` of a result or an update that offer choices, but for the model and the mode."""
    options = []
    for entry in records(message.get("configOptions")):
        option_id = string(entry.get("id"))
        if not option_id or any(entry.get(key) in ("model", "mode") for key in ("id", "category")):
            continue
        names = {}
        for group in records(entry.get("options")):
            for choice in records(group.get("options")) or [group]:
                if value := string(choice.get("value")):
                    names[value] = string(choice.get("name")) or value
        if names:
            name = string(entry.get("name")) or option_id
            options.append(AgentOption(option_id, name, string(entry.get("currentValue")), names))
    return tuple(options)


def list_option_choices(options: tuple[AgentOption, ...]) -> dict[Choice, SetOption]:
    """Return each value of each option as one choice, such as "Effort: Low", with the command that sets it."""
    return {
        Choice(f"{option.id}={value}", f"{option.name}: {name}"): SetOption(option.id, value)
        for option in options
        for value, name in option.choices.items()
    }


def apply_usage(chat_record: HeadlessRecord, update: Json) -> None:
    """Take a `usage_update` into a chat's record. The last cost stands if the update has none that can be right."""
    tokens, limit = as_number(update.get("used"), MAX_TOKENS), as_number(update.get("size"), MAX_TOKENS)
    is_bad = (tokens is None and update.get("used") is not None) or (limit is None and update.get("size") is not None)
    usage = replace(chat_record.usage, percent=None, tokens=None, limit=None)
    if tokens is not None and limit and tokens > limit:  # either could be the wrong one
        is_bad = True
    elif tokens is not None and limit:
        usage = replace(usage, percent=100 * tokens / limit, tokens=round(tokens), limit=round(limit))
    elif tokens:
        usage = replace(usage, tokens=round(tokens))

    if update.get("cost") is not None:
        cost = record(update["cost"])
        amount, currency = as_number(cost.get("amount"), MAX_COST), string(cost.get("currency")).upper()
        if amount is None or not _CURRENCY.fullmatch(currency) or usage.currency not in ("", currency):
            is_bad = True
        elif amount:  # 0 is what an agent says of a model whose price it does not know
            is_partial = usage.is_cost_partial or amount < chat_record.reported_cost
            usage = replace(usage, cost=_add_cost(chat_record, amount), currency=currency, is_cost_partial=is_partial)
    chat_record.usage = replace(usage, has_bad_figure=is_bad or usage.has_bad_figure)


def _add_cost(chat_record: HeadlessRecord, amount: float) -> float:
    """Return a chat's whole cost, given its agent's running total.

    Only rises count. A total can fall when the agent restarts, and nothing says from where it then counts.
    """
    rise = max(amount - chat_record.reported_cost, 0)
    chat_record.reported_cost = amount
    return (chat_record.usage.cost or 0) + rise
