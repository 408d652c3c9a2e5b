"""The shapes and sizes that Discord accepts. Lengths are in UTF-16 units, the stricter reading."""

import re
from typing import Any, TypeVar

import msgspec

from bridge.demo.discord.model import Json, walk
from bridge.demo.discord.refusals import Code, Refusal, check

T = TypeVar("T")

ROW, BUTTON, SELECT, TEXT_INPUT, TEXT, SEPARATOR, CONTAINER, LABEL = 1, 2, 3, 4, 10, 14, 17, 18
SELECTS = (3, 5, 6, 7, 8)
LINK = 5

# What Discord fills in when it stores a component.
DEFAULTS: dict[int, Json] = {
    **{kind: {"min_values": 1, "max_values": 1} for kind in SELECTS},
    SEPARATOR: {"spacing": 1, "divider": True},
    CONTAINER: {"accent_color": None, "spoiler": False},
}


class _Component(msgspec.Struct):
    type: int
    components: list["_Component"] | None = None
    accessory: "_Component | None" = None
    component: "_Component | None" = None
    options: list[Json] | None = None


class _Embed(msgspec.Struct):
    fields: list[Json] | None = None
    footer: Json | None = None
    author: Json | None = None


class _Option(msgspec.Struct):
    options: list["_Option"] | None = None
    choices: list[Json] | None = None


def parse(data: object, shape: type[T]) -> T:
    """Convert JSON to `shape`, or refuse it as an invalid body."""
    try:
        return msgspec.convert(data, shape, strict=False)
    except msgspec.ValidationError as error:
        raise Refusal(Code.INVALID_BODY, "body", str(error)) from error


def units(text: str) -> int:
    """Return a text's length in UTF-16 units."""
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def clean(text: str) -> str:
    """Return text without lone surrogates, right-to-left overrides or outer whitespace."""
    return text.encode("utf-8", "ignore").decode().replace("\N{RIGHT-TO-LEFT OVERRIDE}", "").strip()


def sized(text: Any, field: str, maximum: int, minimum: int = 0) -> int:
    """Return a text's length, or refuse it if that is out of bounds."""
    check(text is None or isinstance(text, str), field, "Must be a string.")
    size = units(text or "")
    bounds = f"between {minimum} and {maximum}" if minimum else f"{maximum} or fewer"
    check(minimum <= size <= maximum, field, f"Must be {bounds} in length.")
    return size


def counted(items: list[T] | None, field: str, maximum: int, minimum: int = 0) -> list[T]:
    """Return the items, or refuse them if their number is out of bounds."""
    check(minimum <= len(items or []) <= maximum, field, f"Must have between {minimum} and {maximum} items.")
    return items or []


def embeds(given: list[Json]) -> list[Json]:
    """Validate a message's embeds, and return them as they are stored."""
    total = 0
    for embed in counted(given, "embeds", 10):
        parts = parse(embed, _Embed)
        total += sized(embed.get("title"), "embeds.title", 256)
        total += sized(embed.get("description"), "embeds.description", 4096)
        total += sized((parts.footer or {}).get("text"), "embeds.footer", 2048)
        total += sized((parts.author or {}).get("name"), "embeds.author", 256)
        for entry in counted(parts.fields, "embeds.fields", 25):
            total += sized(entry.get("name"), "embeds.fields.name", 256, 1)
            total += sized(entry.get("value"), "embeds.fields.value", 1024, 1)
    check(total <= 6000, "embeds", "Embed size exceeds maximum size of 6000")
    return [{"type": "rich"} | embed for embed in given]


def components(given: list[Json], *, v2: bool) -> list[Json]:
    """Validate a message's components, and return them as they are stored."""
    stored = _stored(given)
    if v2:
        parts = counted(list(walk(stored)), "components", 40)
        text = sum(units(part["content"]) for part in parts if part["type"] == TEXT)
        check(text <= 4000, "components", "Displayable text size exceeds maximum size of 4000")
    else:
        rows = counted(stored, "components", 5)
        check(all(row["type"] == ROW for row in rows), "components", "Must be action rows without the V2 flag.")
    return stored


def modal(given: Json) -> Json:
    """Validate a modal, and return it as it is stored."""
    sized(given.get("title"), "title", 45, 1)
    sized(given.get("custom_id"), "custom_id", 100, 1)
    return given | {"components": counted(_stored(given.get("components")), "components", 5, 1)}


def _stored(given: Any) -> list[Json]:
    parse(given, list[_Component])
    stored: list[Json] = [_copy(part) for part in given]
    parts = list(walk(stored))
    for number, part in enumerate(parts, 1):
        _component(part)
        for key, value in ({"id": number} | DEFAULTS.get(part["type"], {})).items():
            part.setdefault(key, value)
    names = [part["custom_id"] for part in parts if "custom_id" in part]
    check(len(set(names)) == len(names), "components", "Component custom id cannot be duplicated")
    return stored


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items() if item is not None}
    return [_copy(item) for item in value] if isinstance(value, list) else value


def _component(part: Json) -> None:
    kind = part["type"]
    if kind == ROW:
        kinds = [child["type"] for child in counted(part.get("components"), "components", 5, 1)]
        check(len(kinds) == 1 or set(kinds) == {BUTTON}, "components", "A row holds five buttons or one select.")
    elif kind == BUTTON and part.get("style") == LINK:
        sized(part.get("url"), "components.url", 512, 1)
    elif kind in (BUTTON, TEXT_INPUT, *SELECTS):
        sized(part.get("custom_id"), "components.custom_id", 100, 1)
    if kind == BUTTON:
        sized(part.get("label"), "components.label", 80, 0 if "emoji" in part else 1)
    elif kind == SELECT:
        sized(part.get("placeholder"), "components.placeholder", 150)
        options = counted(part.get("options"), "components.options", 25, 1)
        for option in options:
            for key, minimum in (("label", 1), ("value", 1), ("description", 0)):
                sized(option.get(key), f"components.options.{key}", 100, minimum)
        check(len({each["value"] for each in options}) == len(options), "components.options", "Values must differ.")
    elif kind == TEXT_INPUT:
        sized(part.get("label"), "components.label", 45)
        sized(part.get("placeholder"), "components.placeholder", 100)
        sized(part.get("value"), "components.value", 4000)
        check(parse(part.get("max_length", 1), int) <= 4000, "components.max_length", "Must be 4000 or less.")
    elif kind == LABEL:
        sized(part.get("label"), "components.label", 45, 1)
        sized(part.get("description"), "components.description", 100)
    elif kind == TEXT:
        sized(part.get("content"), "components.content", 4000, 1)


def choices(given: list[Json] | None) -> int:
    """Validate an option's choices, and return their total length."""
    return sum(
        sized(choice.get("name"), "choices.name", 100, 1) + sized(str(choice.get("value", "")), "choices.value", 100, 1)
        for choice in counted(given, "choices", 25)
    )


def command(given: Json) -> None:
    """Validate an application command's definition."""
    parse(given, _Option)
    if given.get("type", 1) == 1:
        check(_described(given) <= 8000, "command", "Command exceeds maximum size (8000)")


def _described(part: Json) -> int:
    size = sized(part.get("name"), "name", 32, 1) + sized(part.get("description"), "description", 100, 1)
    check(re.fullmatch(r"[-\w]+", part["name"]) and part["name"] == part["name"].lower(), "name", "Invalid name.")
    return size + choices(part.get("choices")) + sum(map(_described, counted(part.get("options"), "options", 25)))
