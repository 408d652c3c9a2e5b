"""How full a chat's context is and what the chat has cost, as its agent reported them. Nothing here is estimated."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Usage:
    """A chat's reported figures. Each is None where there is none. Stored by field name."""

    percent: float | None = None  # of the context window
    tokens: int | None = None  # in the context window
    limit: int | None = None  # the window's size
    cost: float | None = None  # of the whole chat so far
    currency: str = ""  # an ISO 4217 code
    has_bad_figure: bool = False  # one was reported that cannot be right, and is left out
    is_cost_partial: bool = False  # the agent's running total has fallen, so that some spending went uncounted


def as_number(value: object, maximum: float) -> float | None:
    """Return the value if it is a number from 0 to `maximum`, and otherwise None."""
    if isinstance(value, bool) or not isinstance(value, int | float):
        return None
    return value if 0 <= value <= maximum else None


def read_editor_usage(percent: object) -> Usage:
    """Read a chat's stored `contextUsagePercent`. A missing one or a 0 says nothing."""
    if not percent:
        return Usage()
    checked = as_number(percent, 100)
    return Usage(checked, has_bad_figure=checked is None)


def format_percent(percent: float) -> str:
    """Format a share as "41%". One that would round to nothing is "<1%"."""
    return "<1%" if 0 < percent < 1 else f"{percent:.0f}%"


def format_cost(amount: float, currency: str) -> str:
    """Format an amount as "$0.23" or "0.23 EUR". One that would round to nothing is "<$0.01"."""
    number = f"{max(amount, 0.01):,.2f}"
    text = f"${number}" if currency == "USD" else f"{number} {currency}"
    return f"<{text}" if amount < 0.005 else text


def describe_usage(usage: Usage) -> str:
    """Return "41% context · $0.23", less whichever figure is not reported."""
    parts = []
    if usage.percent is not None:
        parts.append(f"{format_percent(usage.percent)} context")
    if usage.cost:
        cost = format_cost(usage.cost, usage.currency)
        parts.append(f"at least {cost}" if usage.is_cost_partial else cost)
    return " · ".join(parts)
