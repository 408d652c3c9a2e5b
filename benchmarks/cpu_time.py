"""Times work that runs in this process, for the benchmarks of text."""

import time
from collections.abc import Callable

ROUNDS = 3


def measure_cpu(work: Callable[..., object], *arguments: object) -> float:
    """The least of a few rounds, in seconds."""
    times = []
    for _ in range(ROUNDS):
        start = time.process_time()
        work(*arguments)
        times.append(time.process_time() - start)
    return min(times)
