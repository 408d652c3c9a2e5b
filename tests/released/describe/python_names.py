"""What a Python program can import: the library, and the documented part of `bridge.testing`."""

import dataclasses
import enum
import inspect
import pkgutil
import re
import sys
import tempfile
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace

import bridge
from tests.released.surface import facts, path

# The names that a program may call. All of their public methods count.
CALLED = {
    "bridge.testing.rig": "Rig open_rig",
    "bridge.testing.cursor": "DesktopBridge Hooks SECRET ScriptedChat ScriptedCursor",
    "bridge.testing.discord": "Clock File LoopbackDiscord Permission Refusal",
}
# The classes that a program is only handed, so their constructors are free to change.
READ = {
    "bridge.testing.cursor": "Snapshot",
    "bridge.testing.discord": "Attachment Change Channel Fault Interaction Message Request Thread User",
}
# What docs/testing.md reaches through an object. Much of it exists only on an instance.
REACHED = {
    "rig": "config config_path cursor desktop discord env home log_path process timings",
    "rig.cursor": "chats clock layout user_dir",
    "rig.desktop": "fault misdirect_to sent",
    "rig.discord": "audit_log bot_id channel_id channels clock commands dms guild_id messages owner_id requests "
    "stranger_id threads token",
    "rig.discord.faults": "clear cut delay fail rate_limit",
    "rig.discord.gateway": "connections drop identifies presence refuse resumes",
    "rig.discord.rate_limits": "enabled old_edits overall per_channel renames",
    "rig.discord.rules": "active_threads attachment_lifetime audit_lag automod_words file_size idle_archive "
    "nonce_window resume_window",
}
# The loopback Discord also has methods for its own routes, which the docs leave out.
DISCORD_INSIDES = "changed emit find may moderate permissions require require_active require_unlocked sees"


def describe():
    for name in bridge.__all__:
        yield from describe_value(path("library", f"bridge.{name}"), getattr(bridge, name))
    for table in (CALLED, READ):
        for module, names in table.items():
            for name in names.split():
                with suppress(ImportError, AttributeError):  # the comparison says that it is gone
                    value = pkgutil.resolve_name(f"{module}:{name}")
                    skipped = DISCORD_INSIDES.split() if name == "LoopbackDiscord" else ()
                    yield from describe_value(path("testing", f"{module}.{name}"), value, table is CALLED, skipped)
    yield from _describe_reached()


def describe_value(name, value, is_constructed=True, skipped=()):
    if inspect.isclass(value):
        yield from _describe_class(name, value, is_constructed, skipped)
    elif callable(value):
        yield from _describe_call(name, value)
    else:
        yield name, {}


def _describe_class(name, kind, is_constructed, skipped):
    yield name, facts(bases=[base.__name__ for base in kind.__mro__[1:] if _is_public_base(base)] or None)
    if issubclass(kind, enum.Enum):
        yield from ((path(name, member), {}) for member in kind.__members__)
        return
    if is_constructed and inspect.isfunction(kind.__init__) and not _needs_private_argument(kind):
        yield from _describe_call(path(name, "()"), kind)
    for attribute in _attributes(kind).difference(skipped):
        member = inspect.getattr_static(kind, attribute, None)
        if inspect.isfunction(member):
            yield from _describe_call(path(name, attribute), member.__get__(kind))
        else:
            yield path(name, attribute), {}


def _is_public_base(base):
    """One that an `except` or an `isinstance` in a user's program could name."""
    return issubclass(base, Exception) or base.__name__ in READ["bridge.testing.discord"].split()


def _needs_private_argument(kind):
    parameters = inspect.signature(kind).parameters.values()
    return any(each.name.startswith("_") and each.default is each.empty for each in parameters)


def _attributes(kind):
    names = {name for base in kind.__mro__ if base.__module__ != "builtins" for name in vars(base)}
    if dataclasses.is_dataclass(kind):
        names.update(field.name for field in dataclasses.fields(kind))
    if issubclass(kind, bridge.BridgeError) and inspect.isfunction(kind.__init__):
        names.update(vars(kind(*(each.name for each in inspect.signature(kind).parameters.values()))))
    protocols = ("__enter__", "__aenter__", "__iter__")
    return {name for name in names if not name.startswith("_") or name in protocols}


def _describe_call(name, function):
    yield name, {"call": "await" if inspect.iscoroutinefunction(function) else "plain"}
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield path(name, "*" if each.kind is each.VAR_POSITIONAL else "**"), {}
            continue
        has_default, is_named = each.default is not each.empty, each.kind is not each.POSITIONAL_ONLY
        known = facts(
            position=None if each.kind is each.KEYWORD_ONLY else position,
            by_name=is_named,
            required=not has_default,
            default=_show_default(each.default) if has_default else None,
        )
        yield path(name, each.name), known


def _show_default(value):
    """The same on every machine, and unchanged when a default's class gains a field."""
    if dataclasses.is_dataclass(value) and value == type(value)():
        return f"{type(value).__name__}()"
    return re.sub(r" at 0x\w+", "", repr(value)).replace(repr(sys.executable), "PYTHON")


def _describe_reached():
    from bridge.testing.cursor import ScriptedCursor
    from bridge.testing.discord import LoopbackDiscord
    from bridge.testing.rig import Rig

    with tempfile.TemporaryDirectory() as folder, ScriptedCursor(Path(folder)) as cursor:
        objects = SimpleNamespace(rig=Rig(Path(folder), LoopbackDiscord(), cursor))
        for owner, names in REACHED.items():
            for name in names.split():
                with suppress(AttributeError):
                    value = attrgetter(f"{owner}.{name}")(objects)
                    if inspect.ismethod(value):
                        yield from _describe_call(path("testing", f"{owner}.{name}"), value)
                    else:
                        yield path("testing", f"{owner}.{name}"), {}
