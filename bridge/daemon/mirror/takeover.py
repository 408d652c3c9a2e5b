"""The offer to hand a chat to another agent, when its own has run out of quota or credit, or its service is down."""

import re
from collections.abc import Sequence

from bridge.daemon.mirror.posts import Button
from bridge.daemon.protocols import Turn
from bridge.daemon.wording import digest

MAX_OFFERED_AGENTS = 24  # a message has room for 25 buttons, and one may be Resume

# No make gives a code for these, so they are known by the words that providers use.
_PROVIDER_FAILURE = re.compile(
    r"""
      quota | (?:rate|usage|spend(?:ing)?|session|daily|weekly|monthly)[ _-]?limit | too\ many\ requests
    | (?:hit|reached|exceeded)\ your\ [\w' -]{0,30}(?:limit|budget|cap) | -hour\ limit
    | resource(?:\ has\ been)?[ _]?exhausted
    | (?:out\ of|include)\ (?:extra\ )?usage | usage\ allocation
    | payment | billing | \bcredits?\b | insufficient[ _](?:balance|funds) | upgrade\ your\ plan | unpaid | subscription
    | overloaded | unavailable | outage | high\ (?:demand|load) | capacity | server[ _]error | bad\ gateway
    | gateway\ time | communicating\ with\ the\ server | cannot\ reach\ its\ service | (?:unable\ to|cannot)\ connect
    | connect(?:ion)?\ ?(?:error|failed|refused|reset) | \bRetriableError | fetch\ failed | request\ timed\ out
    | stream\ disconnected | \bE(?:CONNREFUSED|CONNRESET|NOTFOUND|TIMEDOUT)\b
    | (?:error|status|code|http)\W{1,3}(?:402|429|50[0234]|529)\b
    """,
    re.IGNORECASE | re.VERBOSE,
)


def has_provider_failed(turn: Turn) -> bool:
    """Return whether a turn failed for quota, payment or an outage, which another make of agent would not share."""
    return turn.phase == "failed" and bool(_PROVIDER_FAILURE.search(turn.reason))


def make_takeover_buttons(turn: Turn, agents: Sequence[str]) -> tuple[Button, ...]:
    """Return a Continue button for each agent. Its subject names both this turn and that agent."""
    return tuple(
        Button("take_over", f"{digest(turn.prompt_id)}.{digest(agent)}", f"Continue with {agent}")
        for agent in agents[:MAX_OFFERED_AGENTS]
    )
