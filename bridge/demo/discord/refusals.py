"""Discord's error codes."""

from enum import Enum
from typing import Any

from bridge.errors import BridgeError


class Code(Enum):
    """The HTTP status, the JSON code and the message."""

    UNAUTHORIZED = 401, 0, "401: Unauthorized"
    NOT_FOUND = 404, 0, "404: Not Found"
    UNKNOWN_CHANNEL = 404, 10003, "Unknown Channel"
    UNKNOWN_GUILD = 404, 10004, "Unknown Guild"
    UNKNOWN_MEMBER = 404, 10007, "Unknown Member"
    UNKNOWN_MESSAGE = 404, 10008, "Unknown Message"
    UNKNOWN_USER = 404, 10013, "Unknown User"
    UNKNOWN_EMOJI = 400, 10014, "Unknown Emoji"
    UNKNOWN_WEBHOOK = 404, 10015, "Unknown Webhook"
    UNKNOWN_INTERACTION = 404, 10062, "Unknown interaction"
    TOO_MANY_PINS = 400, 30003, "Maximum number of pins reached (250)"
    TOO_MANY_REACTIONS = 403, 30010, "Maximum number of reactions reached (20)"
    TOO_MANY_COMMANDS = 400, 30034, "Max number of daily application command creates has been reached (200)"
    TOO_LARGE = 413, 40005, "Request entity too large"
    FORUM_SEND = 400, 40058, "Cannot send a message in a forum channel"
    ALREADY_ANSWERED = 400, 40060, "Interaction has already been acknowledged."
    TAG_REQUIRED = 400, 40067, "A tag is required to create a forum post in this channel"
    MISSING_ACCESS = 403, 50001, "Missing Access"
    NOT_THE_AUTHOR = 403, 50005, "Cannot edit a message authored by another user"
    EMPTY_MESSAGE = 400, 50006, "Cannot send an empty message"
    MISSING_PERMISSIONS = 403, 50013, "Missing Permissions"
    SYSTEM_MESSAGE = 403, 50021, "Cannot execute action on a system message"
    WRONG_CHANNEL_TYPE = 400, 50024, "Cannot execute action on this channel type"
    EXPIRED_WEBHOOK = 401, 50027, "Invalid Webhook Token"
    INVALID_BODY = 400, 50035, "Invalid Form Body"
    ARCHIVED = 400, 50083, "Thread is archived"
    INVALID_JSON = 400, 50109, "The request body contains invalid JSON."
    REACTION_BLOCKED = 403, 90001, "Reaction blocked"
    REPLY_NEEDS_HISTORY = 403, 160002, "Cannot reply without permission to read message history"
    HAS_THREAD = 400, 160004, "A thread has already been created for this message"
    LOCKED = 403, 160005, "Thread is locked"
    THREAD_CAP = 400, 160006, "Maximum number of active threads reached"
    AUTOMOD_TEXT = 400, 200000, "Message was blocked by automatic moderation"
    AUTOMOD_TITLE = 400, 200001, "Title was blocked by automatic moderation"
    HARMFUL_LINK = 403, 240000, "Message blocked by harmful links filter"
    UPLOADS_LIMITED = 403, 400001, "Access to file uploads has been limited for this guild"


class Refusal(BridgeError):
    """Discord says no: an error response to the bot, and an exception to a test that acts as a person."""

    def __init__(self, reason: Code, field: str = "", problem: str = "") -> None:
        self.status: int = reason.value[0]
        self.code: int = reason.value[1]
        self.body: dict[str, Any] = {"code": self.code, "message": reason.value[2]}
        if field:
            self.body["errors"] = {field: {"_errors": [{"code": self.code, "message": problem}]}}
        super().__init__(f"{self.code}: {reason.value[2]}" + (f" ({field}: {problem})" if field else ""))


def check(holds: object, field: str, problem: str) -> None:
    """Refuse the request as an invalid body unless `holds` is true."""
    if not holds:
        raise Refusal(Code.INVALID_BODY, field, problem)


class RateLimited(BridgeError):
    """A request is over a rate limit, and gets a 429."""

    def __init__(self, retry_after: float, *, scope: str = "user", code: int = 0) -> None:
        super().__init__(f"Rate limited for {retry_after:.3f} s")
        self.retry_after, self.scope, self.code = retry_after, scope, code
