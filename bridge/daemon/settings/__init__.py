"""The config: its keys, and how it is read."""

from bridge.daemon.settings.loading import default_config_path, load_settings
from bridge.daemon.settings.schema import (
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
