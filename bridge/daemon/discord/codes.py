"""Discord's error codes, by meaning."""

import discord

UNKNOWN_CHANNEL = 10003
UNKNOWN_MESSAGE = 10008
TOO_LARGE = 40005
MISSING_ACCESS = 50001
MISSING_PERMISSIONS = 50013
THREAD_ARCHIVED = 50083
ALREADY_HAS_THREAD = 160004
THREAD_LOCKED = 160005
TOO_MANY_THREADS = 160006
AUTOMOD = (200000, 200001)
HARMFUL_LINK = 240000
UPLOADS_LIMITED = 400001

ABOUT_THE_THREAD = (UNKNOWN_CHANNEL, THREAD_ARCHIVED, THREAD_LOCKED, TOO_MANY_THREADS)
BLOCKED_TEXT = (*AUTOMOD, HARMFUL_LINK)


def is_transient(error: discord.HTTPException) -> bool:
    """Return whether a request failed through a server error or a rate limit, and so may work later."""
    return error.status >= 500 or error.status == 429


def is_refusal(error: discord.HTTPException) -> bool:
    """Return whether Discord turned a request down for a cause other than the token, the pace or the thread's state."""
    return 400 <= error.status < 500 and error.status not in (401, 429) and error.code not in ABOUT_THE_THREAD


def is_about_access(error: discord.HTTPException) -> bool:
    """Return whether Discord forbids a request for want of a permission, or gives no cause."""
    return error.status == 403 and error.code in (0, MISSING_ACCESS, MISSING_PERMISSIONS)


def is_about_the_message(error: discord.HTTPException) -> bool:
    """Return whether a refusal certainly concerns one message. Any other could also be a loss of access."""
    names_the_cause = error.status in (400, 413) or error.code in (*BLOCKED_TEXT, UPLOADS_LIMITED, UNKNOWN_MESSAGE)
    return names_the_cause and is_refusal(error)
