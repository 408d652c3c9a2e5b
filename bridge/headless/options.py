"""The models and modes that an agent offers, and the request that chooses one."""

from collections.abc import Sequence
from dataclasses import dataclass

from bridge.cursor.decoding import record, records, string
from bridge.errors import BridgeError
from bridge.headless.makes import Json
from bridge.live import Choice, Setting
from bridge.sync.posts import shown
from bridge.sync.wording import digest

MOST_NAMED = 12
NONE_OFFERED = "This agent offers no {setting} to choose."
NO_MATCH = "{count} of the agent's {setting}s match “{typed}”. Choose one of these: {names}."

# Where the older form of the protocol lists each setting, and how it sets it.
_OLDER: dict[Setting, tuple[str, str, str, str, str]] = {
    "model": ("models", "availableModels", "modelId", "currentModelId", "session/set_model"),
    "mode": ("modes", "availableModes", "id", "currentModeId", "session/set_mode"),
}


@dataclass(frozen=True, slots=True)
class Offer:
    choices: list[Choice]
    current: str
    method: str
    key: str  # of the request's parameter that takes the value
    config_id: str = ""

    def write_request(self, value: str) -> tuple[str, Json]:
        return self.method, {self.key: value} | ({"configId": self.config_id} if self.config_id else {})


def read_offers(result: Json) -> dict[Setting, Offer]:
    """From the answer to `session/new` or `session/load`, or a `config_option_update`."""
    offers: dict[Setting, Offer] = {}
    for setting, (group, listing, id_key, current_key, method) in _OLDER.items():
        if listed := records(record(result.get(group)).get(listing)):
            current = string(record(result[group]).get(current_key))
            offers[setting] = Offer(_list_choices(listed, id_key), current, method, f"{setting}Id")
        for option in records(result.get("configOptions")):
            if setting in (option.get("category"), option.get("id")):
                flat = [
                    each
                    for entry in records(option.get("options"))
                    for each in records(entry.get("options")) or [entry]
                ]
                current, config_id = string(option.get("currentValue")), string(option.get("id"))
                offers[setting] = Offer(
                    _list_choices(flat, "value"), current, "session/set_config_option", "value", config_id
                )
    return offers


def _list_choices(listed: list[Json], id_key: str) -> list[Choice]:
    return [Choice(value, string(each.get("name")) or value) for each in listed if (value := string(each.get(id_key)))]


def match_choice(setting: Setting, choices: Sequence[Choice], typed: str) -> Choice:
    """By its value, the digest that stands for a long one, its name, or a part of that."""
    wanted = typed.strip().casefold()
    found = (
        [choice for choice in choices if typed.strip() in (choice.value, digest(choice.value))]
        or [choice for choice in choices if wanted == choice.name.casefold()]
        or [choice for choice in choices if wanted in f"{choice.name}\n{choice.value}".casefold()]
    )
    if len(found) == 1:
        return found[0]
    if not choices:
        raise BridgeError(NONE_OFFERED.format(setting=setting))
    near = found or choices
    names = ", ".join(shown(choice.name, 40) for choice in near[:MOST_NAMED]) + ", …" * (len(near) > MOST_NAMED)
    raise BridgeError(NO_MATCH.format(count=len(found) or "None", setting=setting, typed=shown(typed, 40), names=names))
