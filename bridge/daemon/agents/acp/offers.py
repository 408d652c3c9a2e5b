"""The models, modes and other options that an agent offers, and which one a user's words name."""

from collections.abc import Sequence
from dataclasses import dataclass

from bridge.cursor.decoding import record, records, string
from bridge.daemon.agents.acp.content import Json
from bridge.daemon.mirror.posts import shown
from bridge.daemon.protocols import Choice, Setting
from bridge.daemon.wording import digest
from bridge.errors import BridgeError

MAX_NAMED_CHOICES = 12
NONE_OFFERED = "This agent offers no {setting} to choose."
NO_MATCH = "{count} of the agent's {setting}s match “{typed}”. Choose one of these: {names}."


@dataclass(frozen=True, slots=True)
class _LegacyKeys:
    """Where the older form of the protocol lists a setting, and the method that sets it."""

    group: str
    listing: str
    id: str
    current: str
    method: str


_LEGACY_KEYS: dict[Setting, _LegacyKeys] = {
    "model": _LegacyKeys("models", "availableModels", "modelId", "currentModelId", "session/set_model"),
    "mode": _LegacyKeys("modes", "availableModes", "id", "currentModeId", "session/set_mode"),
}


@dataclass(frozen=True, slots=True)
class SettingOffer:
    """The choices that an agent offers for one setting, and how to choose one."""

    choices: list[Choice]
    current: str
    method: str
    key: str  # of the request's parameter that takes the value
    config_id: str = ""

    def encode_request(self, value: str) -> tuple[str, Json]:
        """Return the method and the parameters of the request that chooses `value`."""
        params = {self.key: value}
        if self.config_id:
            params["configId"] = self.config_id
        return self.method, params


def read_offers(result: Json) -> dict[Setting, SettingOffer]:
    """Return the offers in the result of `session/new` or `session/load`, or in a `config_option_update`."""
    offers: dict[Setting, SettingOffer] = {}
    for setting, keys in _LEGACY_KEYS.items():
        group = record(result.get(keys.group))
        if listed := records(group.get(keys.listing)):
            current = string(group.get(keys.current))
            offers[setting] = SettingOffer(_list_choices(listed, keys.id), current, keys.method, f"{setting}Id")
        for option in records(result.get("configOptions")):
            if setting in (option.get("category"), option.get("id")):
                offers[setting] = _read_config_option(option)
    return offers


def _read_config_option(option: Json) -> SettingOffer:
    listed: list[Json] = []
    for entry in records(option.get("options")):
        listed += records(entry.get("options")) or [entry]  # an entry can be a group of choices
    current, config_id = string(option.get("currentValue")), string(option.get("id"))
    return SettingOffer(_list_choices(listed, "value"), current, "session/set_config_option", "value", config_id)


def _list_choices(listed: list[Json], id_key: str) -> list[Choice]:
    return [Choice(value, string(each.get("name")) or value) for each in listed if (value := string(each.get(id_key)))]


def match_choice(setting: str, choices: Sequence[Choice], typed: str) -> Choice:
    """Return the one choice that `typed` names, or raise a BridgeError that lists the candidates.

    It can be a value, the digest that stands for a long value, a name, or a part of either.
    """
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
    names = ", ".join(shown(choice.name, 40) for choice in near[:MAX_NAMED_CHOICES])
    if len(near) > MAX_NAMED_CHOICES:
        names += ", …"
    raise BridgeError(NO_MATCH.format(count=len(found) or "None", setting=setting, typed=shown(typed, 40), names=names))
