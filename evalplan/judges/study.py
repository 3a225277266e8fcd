"""A labels table prepared for analysis: its answers, its clusters and how it was sampled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import special

from evalplan.errors import InputError
from evalplan.judges.columns import list_judges
from evalplan.judges.encoding import encode_labels
from evalplan.judges.sampling import build_sampling_design
from evalplan.judges.score_levels import round_scores
from evalplan.judges.slices import Slice, stratify_verdicts
from evalplan.parameters import Scale
from evalplan.runs import combine_verdicts
from evalplan.stats.confusion import SamplingDesign

MAX_PARTIAL_LABEL_FRACTION = 0.9  # Above it, unlabelled items are taken as missing at random.
SELECTION_TEST_ALPHA = 0.01  # Strict, because reweighting a random sample costs precision.


@dataclass(frozen=True)
class LabelStudy:
    """Labels with the roles of their columns.

    Attributes:
        labels: A table from `read_labels`.
        reference: The column of trusted labels.
        judges: The columns to analyze, the primary one first.
        subset: The slice on which `reference` was labelled, if it was chosen.
        scale: If the labels are scores on 0–1, their original units.
    """

    labels: pd.DataFrame
    reference: str
    judges: Sequence[str]
    subset: Slice | None = None
    scale: Scale | None = None

    def get_column(self, name: str) -> np.ndarray | None:
        return self.labels[name].to_numpy() if name in self.labels else None

    @property
    def is_labelled(self) -> np.ndarray:
        """Whether each row has a reference label."""
        return self.labels[self.reference].notna().to_numpy()

    @property
    def is_reweighted(self) -> bool:
        """Whether the labelled items were found not to be a random sample of the table."""
        return self.subset is None and self.design.strata is not None

    @cached_property
    def design(self) -> SamplingDesign:
        design = build_sampling_design(
            get_answer_ids(self.labels),
            self.is_labelled,
            weights=None if self.subset else self.get_column("weight"),
            clusters=_get_cluster_names(self.labels),
            subset=self.subset,
        )
        is_partly_labelled = 0 < self.is_labelled.mean() <= MAX_PARTIAL_LABEL_FRACTION
        if self.subset or "weight" in self.labels or not is_partly_labelled:
            return design
        # Teams tend to label the items that a judge failed. Post-stratification removes that bias.
        columns = np.array([self.labels[name].to_numpy() for name in self.judges])
        encoded = round_scores(columns, self.scale) if self.scale else encode_labels(*columns)
        strata, _ = stratify_verdicts(np.array(encoded.columns))
        if _compute_selection_p_value(strata, self.is_labelled) < SELECTION_TEST_ALPHA:
            return replace(design, strata=strata, stratum_sizes=np.bincount(strata))
        return design


def whole_answers(labels: pd.DataFrame) -> pd.DataFrame:
    """Combine the criteria of each answer into one verdict for each judge.

    An answer passes if all of its criteria pass. It fails if any fails, even if another criterion
    has no verdict.

    Args:
        labels: A table from `read_labels`.

    Returns:
        One row for each answer, or `labels` itself if it has no `criterion` column.

    Example:
        >>> import pandas as pd
        >>> rows = {"item_id": ["a", "a"], "criterion": ["tone", "facts"], "human": [1, 0]}
        >>> whole_answers(ep.read_labels(pd.DataFrame(rows)))["human"].to_dict()
        {'a': 0.0}
    """
    if "criterion" not in labels:
        return labels
    judges = list_judges(labels)
    if not all(pd.api.types.is_numeric_dtype(labels[name]) for name in judges):
        raise InputError("Criteria can be combined only if their labels are verdicts or scores.")
    answers = labels.drop(columns="criterion").groupby(get_answer_ids(labels), sort=False)
    return answers.first().assign(**{name: combine_verdicts(answers[name]) for name in judges})


def get_answer_ids(labels: pd.DataFrame) -> pd.Index:
    """Return for each row an id shared by the rows that grade one answer on different criteria."""
    if not ("criterion" in labels and "case_id" in labels and labels.index.is_unique):
        return labels.index
    keys = [name for name in ("case_id", "system") if name in labels]
    if labels["case_id"].hasnans or labels.duplicated([*keys, "criterion"]).any():
        return labels.index
    item_ids = labels.index.to_series().groupby([labels[name] for name in keys], dropna=False)
    return pd.Index(item_ids.transform("min"))


def _get_cluster_names(labels: pd.DataFrame) -> np.ndarray | None:
    """Return each row's cluster, or else its case, or else its item; None if all are distinct."""
    names = pd.Series("item " + labels.index.astype(str), index=labels.index)
    for column in ("case_id", "cluster"):
        if column in labels:
            names = names.mask(labels[column].notna(), column + labels[column].astype(str))
    return None if names.is_unique else names.to_numpy()


def _compute_selection_p_value(strata: np.ndarray, is_labelled: np.ndarray) -> float:
    """Return the p-value of Pearson's test that all strata are labelled at the same rate."""
    sizes, rate = np.bincount(strata), is_labelled.mean()
    residuals = np.bincount(strata, is_labelled) - rate * sizes
    statistic = (residuals**2 / (sizes * rate * (1 - rate))).sum()
    return float(special.chdtrc(len(sizes) - 1, statistic)) if len(sizes) > 1 else 1.0
