"""Times several calls against each other on a noisy machine."""

import math
import time
from collections.abc import Callable, Mapping

Call = Callable[[], object]

TURN_SECONDS = 0.01
LEAST_ROUNDS = 3


def race(calls: Mapping[str, Call], seconds: float) -> dict[str, float]:
    """The best time of each call. They take short turns, so that all meet the same noise."""
    best = dict.fromkeys(calls, math.inf)
    deadline = time.perf_counter() + seconds * len(calls)
    rounds = 0
    while rounds < LEAST_ROUNDS or time.perf_counter() < deadline:
        rounds += 1
        for name, call in calls.items():
            start = time.perf_counter()
            turn_ends = start + TURN_SECONDS
            while start < turn_ends:
                call()
                end = time.perf_counter()
                best[name], start = min(best[name], end - start), end
    return best
