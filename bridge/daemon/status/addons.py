"""Checks what `install` adds to Cursor. `status`, `/status`, `doctor` and `setup` all show these rows."""

from bridge.daemon.agents.editor.companion import Companion
from bridge.daemon.agents.editor.extension import compare_installed
from bridge.daemon.agents.editor.hooks.config_file import find_hooks_fault
from bridge.daemon.agents.remote.host import Host
from bridge.daemon.agents.remote.hosts import Hosts
from bridge.daemon.settings import Settings
from bridge.daemon.status.report import AddonReport
from bridge.daemon.wording import counted, duration

_RUN_INSTALL = "Run `cursor-bridge install`."
_RELOAD_WINDOW = "Open a project in an editor window, or reload that window. The Agents window loads no extensions."
NEEDS_DESK = "so /new, Stop and Approve need the desk"
MAX_CLOCK_LEAD_SECONDS = 120


def _check_hooks() -> AddonReport:
    if fault := find_hooks_fault():
        return AddonReport("hooks", False, fault, _RUN_INSTALL)
    return AddonReport("hooks", True, "Installed, and up to date.")


async def _check_companion(companion: Companion) -> AddonReport:
    windows, installed = await companion.windows(), compare_installed()
    if installed == "other":
        return AddonReport("companion", False, "The companion is from another version of the bridge.", _RUN_INSTALL)
    if not windows and installed == "absent":
        return AddonReport("companion", False, f"The companion is not installed, {NEEDS_DESK}.", _RUN_INSTALL)
    if not windows:
        return AddonReport("companion", False, f"The companion runs in no window, {NEEDS_DESK}.", _RELOAD_WINDOW)
    if lacks := set.intersection(*(set(window.lacks) for window in windows)):
        detail = f"This Cursor lacks commands that the companion uses: {', '.join(sorted(lacks))}."
        return AddonReport("companion", False, detail, "Update Cursor and cursor-bridge.")
    return AddonReport("companion", True, f"Running in {counted(len(windows), 'window')}.")


async def check_hosts(hosts: Hosts) -> list[AddonReport]:
    """Check each remote host afresh, and return a row for it. One with a fault is among the problems instead."""
    await hosts.recheck()
    return [_describe_host(host) for host in hosts if not any(host.list_faults())]


def _describe_host(host: Host) -> AddonReport:
    name, lead = f"host {host.name}", host.clock_lead
    if not host.is_connected:
        return AddonReport(name, False, "The bridge is still connecting to it.")
    if abs(lead) > MAX_CLOCK_LEAD_SECONDS:
        detail = f"Its clock is {duration(abs(lead))} {'ahead of' if lead > 0 else 'behind'} this machine's."
        return AddonReport(name, False, f"{detail} Replies are not affected.", "Set the clock that is wrong.")
    return AddonReport(name, True, "Connected, and its hooks are up to date.")


async def check_addons(settings: Settings | None, companion: Companion) -> list[AddonReport]:
    """Return a row for the hooks, unless their route is switched off, and one for the companion."""
    uses_hooks = settings is None or "hook" in settings.delivery.routes
    reports = [_check_hooks()] if uses_hooks else []
    return [*reports, await _check_companion(companion)]
