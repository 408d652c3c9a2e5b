"""The config: its keys, and how it is read."""

from bridge.settings.loading import default_config_path, load_settings
from bridge.settings.schema import (
    CursorSettings,
    DeliverySettings,
    DiscordSettings,
    ProjectSettings,
    Settings,
    SyncSettings,
)

__all__ = [
    "CursorSettings",
    "DeliverySettings",
    "DiscordSettings",
    "ProjectSettings",
    "Settings",
    "SyncSettings",
    "default_config_path",
    "load_settings",
]
