"""Which rate-limit bucket each route draws on. A route that is missing here fails the test that calls it."""

from bridge.demo.discord.ratelimits import Bucket
from bridge.demo.discord.routes import ANSWERS, CHANNEL, COMMANDS, GUILD, MESSAGE, MESSAGES, THREAD_MEMBER, WEBHOOK

Table = dict[tuple[str, str], Bucket | None]  # by method and template

CALLBACK = "/interactions/{interaction_id}/{interaction_token}/callback"


def _share(bucket: Bucket, methods: str, *templates: str) -> Table:
    return {(method, template): bucket for method in methods.split() for template in templates}


def _separate(limit: str, per: str | None, method: str, *templates: str) -> Table:
    return {(method, template): Bucket(f"{method} {template}", limit, per) for template in templates}


BUCKETS: Table = {
    **_share(Bucket("sends", "per_channel"), "POST", MESSAGES),
    **_share(Bucket("edits", "per_channel"), "PATCH", MESSAGE),
    **_share(Bucket("deletes", "deletes"), "DELETE", MESSAGE),
    **_share(Bucket("reactions", "reactions"), "PUT DELETE", MESSAGE + "/reactions/{emoji_name}/@me"),
    **_share(Bucket("pins", "pins"), "PUT DELETE", MESSAGES + "/pins/{message_id}"),
    **_share(Bucket("typing", "typing"), "POST", CHANNEL + "/typing"),
    **_share(Bucket("new threads", "new_threads"), "POST", CHANNEL + "/threads", MESSAGE + "/threads"),
    **_share(Bucket("thread members", "thread_members", per=None), "PUT DELETE", *THREAD_MEMBER),
    **_share(Bucket("channel edits", "channel_edits"), "PATCH", CHANNEL),
    **_share(Bucket("follow-ups", "follow_ups", per="webhook_token"), "POST", WEBHOOK),
    **_share(Bucket("follow-ups", "follow_ups", per="webhook_token"), "GET PATCH DELETE", *ANSWERS),
    **_separate("history", "channel_id", "GET", MESSAGES, MESSAGE),
    **_separate("command_syncs", "guild_id", "PUT", *COMMANDS),
    **_separate("member_lists", "guild_id", "GET", GUILD + "/members", CHANNEL + "/thread-members"),
    **_separate("guild_lists", None, "GET", "/users/@me/guilds"),
    **_separate("users", None, "GET", "/users/{user_id}"),
    **_separate("gateway_lookups", None, "GET", "/gateway/bot"),
    **_separate("others", None, "GET", "/users/@me", "/oauth2/applications/@me", "/applications/@me"),
    **_separate("others", None, "POST", "/users/@me/channels"),
    **_separate("others", "guild_id", "GET", GUILD, GUILD + "/roles", GUILD + "/members/{user_id}", *COMMANDS),
    **_separate("others", "guild_id", "GET", GUILD + "/channels", GUILD + "/threads/active", GUILD + "/audit-logs"),
    **_separate("others", "guild_id", "POST", GUILD + "/channels"),
    **_separate("others", "channel_id", "GET", CHANNEL, THREAD_MEMBER[1]),
    **_separate("others", "channel_id", "GET", CHANNEL + "/threads/archived/public"),
    **_separate("others", "channel_id", "GET", CHANNEL + "/threads/archived/private"),
    **_separate("others", "channel_id", "DELETE", CHANNEL),
    # These two have no limit: an interaction can be answered only once, and the other needs no token.
    ("POST", CALLBACK): None,
    ("GET", "/gateway"): None,
}
