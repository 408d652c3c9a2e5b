"""What the quick tier leaves to the slow one: most of a property's examples, and most cases of a costly test."""

import pytest
from hypothesis import HealthCheck, settings

FULL_EXAMPLES = 100
QUICK_EXAMPLES = 10


def load_profiles():
    """Seed every property test. It tries its full number of examples unless `--hypothesis-profile quick` is given."""
    seeded = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    settings.register_profile("full", seeded, max_examples=FULL_EXAMPLES)
    settings.register_profile("quick", seeded, max_examples=QUICK_EXAMPLES)
    settings.load_profile("full")


def scale_examples(full):
    """Return how many examples a property test tries in this run, given its full number."""
    return max(1, full * settings.default.max_examples // FULL_EXAMPLES)


def mark_later_cases_slow(items):
    """Mark all cases but the first as slow, in each test that is marked `first_case_quick`."""
    seen = set()
    for item in items:
        if item.get_closest_marker("first_case_quick") and not item.get_closest_marker("slow"):
            if item.function in seen:
                item.add_marker(pytest.mark.slow)
            seen.add(item.function)
