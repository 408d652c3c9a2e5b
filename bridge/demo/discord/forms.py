"""What Discord's client does with a person's input: it sends only what the bot has offered."""

from collections.abc import Mapping, Sequence
from typing import Any

from bridge.demo.discord import limits
from bridge.demo.discord.model import Json, LoopbackMessage, walk
from bridge.demo.discord.world import World

SUBCOMMANDS = (1, 2)
STRING, CHECKBOX, RADIO_GROUP = 3, 23, 21
OPTION_TYPES: dict[int, type | tuple[type, ...]] = {STRING: str, 4: int, 5: bool, 10: (int, float)}


def command(world: World, name: str, values: Mapping[str, Any], focused: str | None = None) -> Json:
    """Return the interaction data for a registered slash command with those options."""
    first, *rest = name.removeprefix("/").split()
    registered = _named([*world.commands.get(world.guild_id, []), *world.commands.get(None, [])], first, "command")
    data: Json = {key: registered[key] for key in ("id", "name", "type", "guild_id") if key in registered}
    definition, inner = registered, data
    for word in rest:
        definition = _named(definition.get("options", []), word, "subcommand")
        inner["options"] = [{"name": word, "type": definition["type"]}]
        inner = inner["options"][0]
    options = definition.get("options", [])
    needed = [each["name"] for each in options if each.get("required") or each["type"] in SUBCOMMANDS]
    if not focused and (missing := [each for each in needed if each not in values]):
        raise ValueError(f"/{name} needs {', '.join(missing)}.")
    inner["options"] = [_option(_named(options, key, "option"), value, key == focused) for key, value in values.items()]
    return data


def _named(offered: Sequence[Json], name: str, what: str) -> Json:
    for each in offered:
        if each["name"] == name:
            return each
    raise ValueError(f"The bot has registered no {what} {name!r}, only {[each['name'] for each in offered]}.")


def _option(definition: Json, value: Any, focused: bool) -> Json:
    name, kind = definition["name"], definition["type"]
    if focused:
        if not definition.get("autocomplete"):
            raise ValueError(f"The option {name!r} has no autocomplete.")
        return {"name": name, "type": kind, "value": value, "focused": True}
    if kind not in OPTION_TYPES:
        raise ValueError(f"The option {name!r} has type {kind}; only text, numbers and booleans are simulated.")
    if not isinstance(value, OPTION_TYPES[kind]):
        raise ValueError(f"The option {name!r} does not take {value!r}.")
    offered = [choice["value"] for choice in definition.get("choices", [])]
    if offered and value not in offered:
        raise ValueError(f"The option {name!r} takes one of {offered}, not {value!r}.")
    if kind == STRING:
        _within(name, limits.units(str(value)), definition.get("min_length", 1), definition.get("max_length", 6000))
    else:
        _within(name, value, definition.get("min_value", -(2**53)), definition.get("max_value", 2**53))
    return {"name": name, "type": kind, "value": value}


def _within(name: str, size: Any, minimum: float, maximum: float) -> None:
    if not minimum <= size <= maximum:
        raise ValueError(f"{name!r} must measure from {minimum} to {maximum}, not {size}.")


def button(message: LoopbackMessage, name: str) -> Json:
    """Return the interaction data for a press of a message's button."""
    return _used(_control(message, name, (limits.BUTTON,)))


def select(message: LoopbackMessage, values: Sequence[str], name: str | None) -> Json:
    """Return the interaction data for a choice in a message's menu."""
    menu = _control(message, name, (limits.SELECT,))
    return _used(menu) | {"values": _chosen(menu, values)}


def _used(control: Json) -> Json:
    return {"custom_id": control["custom_id"], "component_type": control["type"], "id": control["id"]}


def _control(message: LoopbackMessage, name: str | None, kinds: tuple[int, ...]) -> Json:
    for part in walk(message.components):
        if part["type"] in kinds and "custom_id" in part and name in (None, part["custom_id"], part.get("label")):
            if part.get("disabled"):
                raise ValueError(f"{name or part['custom_id']!r} is disabled on {message!r}.")
            return part
    raise ValueError(f"There is no {name or 'menu'!r} to use on {message!r}.")


def _chosen(menu: Json, wanted: Sequence[str]) -> list[str]:
    values = {option[key]: option["value"] for key in ("label", "value") for option in menu["options"]}
    if unknown := [each for each in wanted if each not in values]:
        raise ValueError(f"The menu offers {list(values)}, not {unknown}.")
    return [values[each] for each in wanted]


def submission(modal: Json, values: Mapping[str, Any]) -> Json:
    """Return the interaction data for a modal that is filled in with `values`."""
    left = dict(values)
    components = [_filled(part, left) for part in modal["components"]]
    if left:
        labels = [part["label"] for part in walk(modal["components"]) if "label" in part]
        raise ValueError(f"The modal has no field {list(left)}, only {labels}.")
    return {"custom_id": modal["custom_id"], "components": components}


def _filled(part: Json, left: dict[str, Any], label: str = "") -> Json:
    data: Json = {key: part[key] for key in ("type", "id", "custom_id") if key in part}
    if part["type"] == limits.ROW:
        return data | {"components": [_filled(child, left) for child in part["components"]]}
    if part["type"] == limits.LABEL:
        return data | {"component": _filled(part["component"], left, part["label"])}
    if "custom_id" not in part:
        return data
    label = label or part.get("label", "")
    given = left.pop(part["custom_id"] if part["custom_id"] in left else label, None)
    if part["type"] == CHECKBOX:
        return data | {"value": bool(part.get("default") if given is None else given)}
    if part["type"] == limits.TEXT_INPUT:
        value = part.get("value", "") if given is None else given
        if value:
            _within(label, limits.units(value), part.get("min_length", 0), part.get("max_length", 4000))
        data["value"] = value
    else:
        value = [option["value"] for option in part.get("options", []) if option.get("default")]
        if given is not None:
            value = _chosen(part, [given] if isinstance(given, str) else given)
        data |= {"value": next(iter(value), None)} if part["type"] == RADIO_GROUP else {"values": value}
    if not value and part.get("required", True):
        raise ValueError(f"The field {label!r} is required.")
    return data
