"""Stratified selection of the items to label, from verdicts that are already known."""

import operator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import numpy as np
import pandas as pd
import pydantic
lazy from scipy import optimize

from evalplan.errors import InputError, check_count, format_list
from evalplan.judges.columns import list_judges
from evalplan.judges.encoding import encode_labels
from evalplan.judges.stored import StoredModel
from evalplan.results import Result
from evalplan.stats.confusion import MISSING
from evalplan.stats.seeds import make_rng
from evalplan.tables.versioned import load_versioned_json

MIN_STRATUM_SAMPLE = 2  # The minimum from which a stratum's variance can be estimated.
# These four only steer the allocation. A wrong value costs precision, and adds no bias.
ASSUMED_KAPPA = 0.7  # Typical of a usable model judge.
BASE_ERROR_RATE = 0.04  # Judges that agree can both be wrong.
PRIOR_ERROR_COUNT = 0.5  # Jeffreys' prior, for categories with few items.
NO_VERDICT_INFLUENCE = 0.2  # Such an item is useful only to the other judges' estimates.
# Keeps rounding error in the cumulative probabilities from adding or dropping an item.
START_MARGIN = 1e-6
DISPUTE_SUFFIXES = ("", ", partly disputed", ", disputed")  # Part of the stored stratum names.


@dataclass(frozen=True, repr=False, eq=False)
class Slice(Result):
    """The items to label, as `choose_slice` returns them.

    Attributes:
        ids: The item ids, in random order.
        weights: The number of items in the pool that each item represents.
        strata: The name of each item's stratum.
        rows: From `evalplan slice`, the items' verdicts and columns that its sheet leaves out.
        text_columns: The sheet's columns of text, such as the question and the answer.

    Example:
        >>> labels = ep.read_labels(ep.example_path("labels.csv"))
        >>> ep.choose_slice(labels[["small", "large"]], 50).to_frame().columns.tolist()
        ['item_id', 'weight', 'stratum']
    """

    ids: tuple
    weights: tuple[float, ...]
    strata: tuple[str, ...]
    rows: pd.DataFrame | None = None
    text_columns: tuple[str, ...] = ()

    def save(self, path: str | Path) -> Path:
        """Write the slice manifest to `path`, and return the path."""
        items = [
            _ManifestItem(id=str(item_id), weight=weight, stratum=stratum)
            for item_id, weight, stratum in zip(self.ids, self.weights, self.strata, strict=True)
        ]
        sheet = None
        if self.rows is not None:
            rows = self.rows.astype(object).where(self.rows.notna(), None).to_dict("records")
            sheet = _SheetRecord(text_columns=list(self.text_columns), rows=rows)
        manifest = _SliceManifest(format="evalplan slice", version=1, items=items, sheet=sheet)
        return manifest.save(path)

    @classmethod
    def load(cls, path: str | Path) -> Slice:
        """Read the slice manifest at `path`."""
        manifest = load_versioned_json(path, _SliceManifest, "slice manifest")
        items, sheet = manifest.items, manifest.sheet
        ids = tuple(item.id for item in items)
        if len(set(ids)) < len(ids):
            raise InputError(f"{path}: an item id is duplicated.")
        if sheet and any(next(iter(row), None) != "item_id" for row in sheet.rows):
            raise InputError(f"{path}: each row of the sheet must start with an item_id.")
        return cls(
            ids=ids,
            weights=tuple(item.weight for item in items),
            strata=tuple(item.stratum for item in items),
            rows=pd.DataFrame(sheet.rows) if sheet else None,
            text_columns=tuple(sheet.text_columns) if sheet else (),
        )

    def to_frame(self) -> pd.DataFrame:
        """Return one row for each item."""
        return pd.DataFrame({"item_id": self.ids, "weight": self.weights, "stratum": self.strata})


class _ManifestItem(StoredModel):
    id: str
    weight: Annotated[float, pydantic.Field(gt=0)]
    stratum: str


class _SheetRecord(StoredModel):
    text_columns: list[str]
    rows: Annotated[list[dict[str, str | float | None]], pydantic.Field(min_length=1)]


class _SliceManifest(StoredModel):
    format: Literal["evalplan slice"]
    version: Literal[1]
    items: Annotated[list[_ManifestItem], pydantic.Field(min_length=1)]
    sheet: Annotated[_SheetRecord | None, pydantic.Field(exclude_if=operator.not_)] = None


class VerdictPattern(NamedTuple):
    """The first judge's verdict, and whether none (0), some (1) or all (2) others dispute it."""

    verdict: int
    dispute_level: int


def choose_slice(known: pd.DataFrame, n: int, seed: int | str = 0) -> Slice:
    """Choose the `n` items whose reference labels best estimate a judge's kappa.

    Items are stratified by their verdicts, and disputed or rare verdicts are oversampled. The
    slice's weights undo that in `agreement`, `calibrate` and `drift`.

    Args:
        known: Verdicts indexed by item id: first those of the judge to calibrate, then any other
            judges', and optionally a `category` column.
        n: The number of items to label.
        seed: A number or any text.

    Returns:
        The chosen ids, with their weights and strata.

    References:
        Neyman (1934), "On the two different aspects of the representative method", for the
        allocation. Madow (1949), "On the theory of systematic sampling, II", for the draw.

    Example:
        >>> labels = ep.read_labels(ep.example_path("labels.csv"))
        >>> subset = ep.choose_slice(labels[["small", "large", "category"]], 150)
        >>> len(subset.ids), round(sum(subset.weights))
        (150, 600)
    """
    check_count("n", n)
    known, judges = _validate_pool(known)
    encoded = encode_labels(*(known[name].to_numpy() for name in judges))
    verdicts = np.array(encoded.columns)
    strata, patterns = stratify_verdicts(verdicts)
    categories = pd.factorize(known["category"])[0] + 1 if "category" in known else 0 * strata
    deviations = _predict_standard_deviations(verdicts, categories)
    sample_sizes = _allocate_labels(np.bincount(strata, deviations), np.bincount(strata), n)

    rng = make_rng(seed)
    # Systematic sampling along this order also balances the sample across categories.
    order = np.lexsort((rng.random(len(known)), categories, deviations))
    weights = np.zeros(len(known))
    for stratum, sample_size in enumerate(sample_sizes):
        members = order[strata[order] == stratum]
        weights[members] = _draw_systematic_sample(deviations[members], sample_size, rng)

    names = [_name_stratum(judges[0], encoded.level_names, pattern) for pattern in patterns]
    chosen = rng.permutation(np.flatnonzero(weights))  # The order must not reveal the verdicts.
    return Slice(
        ids=tuple(known.index[chosen].tolist()),
        weights=tuple(weights[chosen].tolist()),
        strata=tuple(names[stratum] for stratum in strata[chosen]),
    )


def stratify_verdicts(verdicts: np.ndarray) -> tuple[np.ndarray, list[VerdictPattern]]:
    """Return each item's stratum and each stratum's pattern, from judges × items of codes."""
    first, others = verdicts[0], verdicts[1:]
    dispute_counts = ((others != MISSING) & (others != first)).sum(axis=0)
    is_disputed = (dispute_counts > 0) & (first != MISSING)
    dispute_levels = is_disputed * (1 + (dispute_counts == len(others)))
    keys, strata = np.unique(first * len(DISPUTE_SUFFIXES) + dispute_levels, return_inverse=True)
    return strata, [VerdictPattern(*divmod(int(key), len(DISPUTE_SUFFIXES))) for key in keys]


def _validate_pool(known: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Return `known` indexed by item id, and the names of its columns that hold verdicts."""
    if not isinstance(known, pd.DataFrame):
        raise InputError("`known` must be a DataFrame indexed by item id, with a column per judge.")
    if "item_id" in known:
        known = known.set_index("item_id")
    judges = [name for name in list_judges(known) if known[name].notna().any()]
    if not judges:
        raise InputError("There are no verdicts to choose a slice from.")
    if known.index.has_duplicates:
        duplicates = format_list(known.index[known.index.duplicated()])
        raise InputError(f"These item ids are duplicated: {duplicates}.")
    if "weight" in known and known["weight"].nunique() > 1:
        raise InputError("These items have weights already. Choose from all items, unweighted.")
    return known, judges


def _predict_standard_deviations(verdicts: np.ndarray, categories: np.ndarray) -> np.ndarray:
    """Return the approximate standard deviation of each item's influence on kappa."""
    has_verdict, first = verdicts[0] != MISSING, verdicts[0] - MISSING
    is_disputed = ((verdicts != MISSING) & (verdicts != verdicts[0])).any(axis=0)
    # Shared errors are likelier in categories with many disputes, and on rare verdicts.
    error_counts = np.bincount(categories, is_disputed + BASE_ERROR_RATE)[categories]
    error_counts += PRIOR_ERROR_COUNT
    cells = categories * (first.max() + 1) + first
    undisputed_counts = np.bincount(cells, ~is_disputed)[cells]
    error_rates = np.where(is_disputed, 1, error_counts / (error_counts + undisputed_counts)) / 2
    # An error on a rare verdict changes kappa more than one on a common verdict.
    prevalence = (np.bincount(first) / len(first))[first]
    influence = 1 - (1 - ASSUMED_KAPPA) * (2 * prevalence - 1)
    influence = np.where(has_verdict, influence, NO_VERDICT_INFLUENCE)
    return np.sqrt(error_rates * (1 - error_rates)) * influence


def _allocate_labels(priorities: np.ndarray, stratum_sizes: np.ndarray, n: int) -> np.ndarray:
    """Return each stratum's sample size, rounded by the largest remainder method."""
    min_sizes = np.minimum(stratum_sizes, MIN_STRATUM_SAMPLE)
    if n < min_sizes.sum():
        raise InputError(
            f"`n` must be at least {min_sizes.sum()}, to label {MIN_STRATUM_SAMPLE} items of each "
            f"pattern of verdicts, not {n}."
        )
    n = min(n, stratum_sizes.sum())
    quotas = _allocate_within_bounds(priorities, n, min_sizes, stratum_sizes).round(9)
    sizes = quotas.astype(int)
    sizes[np.argsort(sizes - quotas, kind="stable")[: n - sizes.sum()]] += 1
    return sizes


def _allocate_within_bounds(
    priorities: np.ndarray, total: int, low: np.ndarray | float, high: np.ndarray | float
) -> np.ndarray:
    """Return amounts that sum to `total`, proportional to `priorities` except where clipped."""
    factor = optimize.brentq(
        lambda factor: np.clip(factor * priorities, low, high).sum() - total,
        0,
        2 * np.max(high / priorities),
    )
    return np.clip(factor * priorities, low, high)


def _draw_systematic_sample(
    priorities: np.ndarray, sample_size: int, rng: np.random.Generator
) -> np.ndarray:
    """Return inverse-probability weights that sum to the pool's size, and 0 for undrawn items."""
    probabilities = _allocate_within_bounds(priorities, sample_size, 0, 1)
    start = rng.uniform(START_MARGIN, 1 - START_MARGIN)
    is_drawn = np.diff(np.floor(np.cumsum(probabilities) + start), prepend=0) > 0
    weights = is_drawn / probabilities
    return weights * len(priorities) / weights.sum()


def _name_stratum(judge: str, level_names: tuple[str, ...], pattern: VerdictPattern) -> str:
    if pattern.verdict == MISSING:
        return f"{judge}: no verdict"
    return f"{judge}: {level_names[pattern.verdict]}{DISPUTE_SUFFIXES[pattern.dispute_level]}"
