"""The agreement of people with each other, beside each judge's agreement with them."""

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from evalplan.errors import InputError
from evalplan.judges.agreement import Agreement
from evalplan.judges.columns import list_judges, require_judge
from evalplan.stats.confusion import Estimate, SamplingDesign

PERSON_PATTERN = re.compile(r"(human|annotator|rater|labell?er|reviewer)([\W_]*\d+|[\W_]+\w+)")
# A column such as human_mean is derived from the people's labels, and is not a person.
AGGREGATE_PATTERN = re.compile(
    r"mean|median|average|avg|majority|vote|consensus|final|gold|label$|score$|verdict$|model|llm"
)

# Takes two arrays of labels and their design.
type AgreementFunction = Callable[[np.ndarray, np.ndarray, SamplingDesign], Agreement]


@dataclass(frozen=True)
class RaterAgreement:
    """Kappas that are comparable, because each is against one person at a time.

    Attributes:
        raters: The columns that hold one person's labels.
        items: The number of items that two people or more labelled.
        kappa: The kappa over all pairs of people.
        judges: Each judge's kappa over all pairs of it and a person, on those items.
    """

    raters: tuple[str, ...]
    items: int
    kappa: Estimate
    judges: dict[str, Estimate]


def find_raters(labels: pd.DataFrame, names: Sequence[str] = ()) -> list[str]:
    """Return the columns `names`, or by default those named like `annotator1` or `human_anna`."""
    if names:
        raters = list(dict.fromkeys(require_judge(labels, name) for name in names))
        if len(raters) < 2:
            raise InputError("`raters` must name the columns of two people or more.")
        return raters
    columns = {name: name.casefold() for name in list_judges(labels)}
    raters = [
        name
        for name, key in columns.items()
        if PERSON_PATTERN.fullmatch(key) and not AGGREGATE_PATTERN.search(key)
    ]
    # Beside several people, `human` is usually their consensus. Beside one, it is the other person.
    if len(raters) == 1:
        return [name for name, key in columns.items() if key == "human"] + raters
    return raters


def measure_rater_agreement(
    labels: pd.DataFrame,
    raters: Sequence[str],
    judges: Sequence[str],
    design: SamplingDesign,
    measure: AgreementFunction,
) -> RaterAgreement | None:
    """Return the agreement among `raters`, or None if no item has the labels of two."""
    is_shared = labels[list(raters)].notna().sum(axis="columns").to_numpy() >= 2
    rows = np.flatnonzero(is_shared & (design.weights > 0))
    if not len(rows):
        return None
    # The pairs of one item are not independent, so each item is at least its own cluster.
    clusters = np.arange(len(labels)) if design.clusters is None else design.clusters
    design = replace(design, clusters=clusters, strata=None, stratum_sizes=None)
    shared = labels.iloc[rows]

    def pool_pairs(pairs: Sequence[tuple[str, str]]) -> Estimate:
        first, second = (
            np.concatenate([shared[name].to_numpy() for name in names])
            for names in zip(*pairs, strict=True)
        )
        result = measure(first, second, design.take(np.tile(rows, len(pairs))))
        return Estimate(result.kappa, result.interval)

    return RaterAgreement(
        raters=tuple(raters),
        items=len(rows),
        kappa=pool_pairs(list(itertools.combinations(raters, 2))),
        judges={
            judge: pool_pairs([(rater, judge) for rater in raters])
            for judge in judges
            if judge not in raters and shared[judge].notna().any()
        },
    )
