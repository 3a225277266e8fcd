"""Which cases are in the suite today, when runs may be partial and cases come and go.

Keeping a retired case shows at once, since it gets no score. Dropping a current one hides its
regressions. So the suite shrinks only on evidence, and a larger reduction takes more evidence.
"""

import numpy as np

from evalplan.stats.outliers import FULL_RUN_FRACTION

SECONDS_PER_DAY = 86_400
RECENT_DAYS = 30
"""The period whose cases a run is compared with, and whose failures a subset oversamples."""
RETIREMENT_EVIDENCE = ((1, FULL_RUN_FRACTION, 0), (2, FULL_RUN_FRACTION, 0), (3, 0.4, 1.5))
"""Rounds that agree, the fraction of the recent cases that they hold, and the days that they
span."""
MIN_AGREEMENT = 0.9
"""The fraction of their union that each of those rounds must hold."""
ABSENCE_DAYS, ABSENCE_ROUNDS = 7.5, 6
"""A case is also retired after missing a whole week, in which most cases ran this often."""
MIN_REMAINING_FRACTION = 0.05
"""Fewer cases than this are extra trials of a few, and not what is left of the suite."""


def find_current_cases(is_listed: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Return whether each case is in the suite, from runs × cases and the time of each run."""
    is_listed, seconds = _merge_shards(is_listed, seconds)
    start = max(_find_agreeing_rounds(is_listed, seconds), _find_absence_start(is_listed, seconds))
    return is_listed[start:].max(axis=0)


def _merge_shards(is_listed: np.ndarray, seconds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Merge consecutive runs that share no case into one round."""
    rounds, times = [is_listed[-1]], [seconds[-1]]
    for run, time in zip(is_listed[-2::-1], seconds[-2::-1], strict=True):
        if (run & rounds[-1]).any():
            rounds.append(run)
            times.append(time)
        else:
            rounds[-1] = rounds[-1] | run
    return np.array(rounds[::-1]), np.array(times[::-1])


def _find_agreeing_rounds(is_listed: np.ndarray, seconds: np.ndarray) -> int:
    """Return the first of the newest rounds that show the suite. A lone one is the largest."""
    size, is_recent = is_listed.sum(axis=1), seconds >= seconds[-1] - RECENT_DAYS * SECONDS_PER_DAY
    known_count, max_size = is_listed[is_recent].any(axis=0).sum(), size[is_recent].max()
    for end in range(len(is_listed), 0, -1):
        for round_count, fraction, days in RETIREMENT_EVIDENCE[int(size[end - 1] < max_size) : end]:
            start = end - round_count
            union_size = is_listed[start:end].any(axis=0).sum()
            if (
                size[start:end].min() >= MIN_AGREEMENT * union_size
                and union_size >= fraction * known_count
                and seconds[end - 1] - seconds[start] >= days * SECONDS_PER_DAY
            ):
                return start
    return 0


def _find_absence_start(is_listed: np.ndarray, seconds: np.ndarray) -> int:
    """Return the newest round since which an absent case counts as retired."""
    round_counts = np.zeros(is_listed.shape[1], int)
    for start in range(len(is_listed) - 1, 0, -1):
        round_counts += is_listed[start]
        is_long = seconds[-1] - seconds[start] >= ABSENCE_DAYS * SECONDS_PER_DAY
        remaining = round_counts[round_counts > 0]
        is_suite = len(remaining) >= MIN_REMAINING_FRACTION * len(round_counts)
        if is_long and is_suite and np.median(remaining) >= ABSENCE_ROUNDS:
            return start
    return 0
