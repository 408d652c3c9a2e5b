"""Every wait that the daemon's rules use, in seconds. Tests pass shorter ones."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Timings:
    """The timeouts, delays and retry intervals of the daemon's rules."""

    name_wait: float = 10  # for a new chat's name, before its prompt serves as the title
    workspace_wait: float = 65  # where the workspace picks the channel; the chat list lags by up to 60 s
    gap_wait: float = 35  # for a listed bubble's row; Cursor saves on a 30 s timer
    blank_wait: float = 10  # for an empty bubble's text once its turn is over, as some stay empty for good
    debounce: float = 5  # of quiet, before a turn is announced as over
    tool_pause: float = 60  # the same, where new bubbles are the only sign of a run and the last is no prose
    send_grace: float = 10  # a turn looks aborted on disk for up to 8 s after its prompt
    hook_trust: float = 60  # a hook's "running" outranks the disk this long, in case its `stop` is lost
    stall: float = 600
    desk_wait: float = 30  # before a wait pings someone who is at the desk
    idle_away: float = 120
    old_news: float = 3600  # an ending that reaches Discord later than this pings in a summary
    summary_wait: float = 15  # for more of those
    no_progress: float = 60  # before a post or reply that waits with no stated reason is a problem
    typing: float = 30  # a reply that comes this soon after a question was settled may still be an answer to it
    progress_every: float = 2
    explain_after: float = 5  # before a queued reply says why it waits
    receipt_wait: float = 45
    route_retry: float = 3  # before a route that sent nothing is tried again
    agent_start: float = 50  # for a headless agent to start and have a session, which takes Cursor's up to 11 s
    agent_cancel: float = 10  # for it to heed a stop, before its process is ended
    agent_quiet: float = 0.25  # after its answer, for updates that trail it
    agent_trailing: float = 1  # after a turn's end, in which more words still belong to that turn
    agent_settle: float = 8  # of silence that ends work which no prompt began, where nothing else marks its end
    agent_retry: float = 1  # before a start or a load that has failed is tried again
    paste_idle: float = 3  # of the user's own input, before we take the keyboard
    audit_grace: float = 5  # an audit log entry can trail its event
    retry_first: float = 1
    retry_max: float = 30
    slow_retry: float = 120  # Discord blocks an address that collects too many 403s
    resume_wait: float = 90  # for discord.py to win a lost connection back, before a new client tries
    reconnect_max: float = 90  # Discord resets a token after 1,000 logins a day
