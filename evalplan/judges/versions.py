"""A drift check on a labels table, with default versions from the calibration record."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd

from evalplan.config import Config
from evalplan.errors import InputError, format_list
from evalplan.judges.columns import (
    MAX_LISTED_JUDGES,
    find_judge,
    find_reference,
    list_judges,
    require_judge,
)
from evalplan.judges.drift import DEFAULT_CATCH_TOLERANCE, DEFAULT_PASS_TOLERANCE, Drift, drift
from evalplan.judges.inputs import load_labelled_slice, load_record
from evalplan.judges.score_levels import restore_units
from evalplan.judges.scoring import map_cheap_threshold, resolve_scoring
from evalplan.judges.slices import Slice
from evalplan.judges.study import LabelStudy
from evalplan.tables.sources import Paths


def compare_versions(
    labels: Paths | pd.DataFrame | None,
    config: Config,
    *,
    old: str | None = None,
    new: str | None = None,
    reference: str | None = None,
    subset: Slice | None = None,
    passing: Sequence[str] = (),
    scale: tuple[float, float] | None = None,
    threshold: float | None = None,
    cheap_threshold: float | None = None,
    catch_tolerance: float = DEFAULT_CATCH_TOLERANCE,
    pass_tolerance: float = DEFAULT_PASS_TOLERANCE,
    cases: int | None = None,
    where: Mapping[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
) -> Drift:
    """Run `drift` on two columns of a labels table, with the table's weights and clusters.

    Args:
        labels: A labels file or table, or None for the file `judge.labels` of `config`.
        config: The configuration. Its calibration record is read unless both versions are named.
        old: The old version's column. The default is the model in the record.
        new: The new version's column. The default is the model that replaces it in `config`.
        reference: The column of trusted labels. The default is `human`, or else `reference`.
            Set it to `old` to compare the two versions directly.
        subset: The slice on which the reference was labelled, from `choose_slice`.
        passing: The classes or scores that count as a pass.
        scale: The lowest and the highest possible score. The default is `suite.scale`.
        threshold: The lowest score that passes. The default is `suite.threshold`.
        cheap_threshold: The threshold of the two versions, if it differs from the reference's.
        catch_tolerance: The equivalence margin of specificity, as for `drift`.
        pass_tolerance: The equivalence margin of sensitivity.
        cases: The size of the push for which powers are reported.
        where: Column values that the rows must have.
        columns: The file's name for each of evalplan's columns, where they differ.

    Returns:
        The result of `drift`, with the category and the system of each flipped item.

    Example:
        >>> labels = ep.read_labels(ep.example_path("labels.csv"))
        >>> compare_versions(labels, ep.Config(), old="small", new="small-next").decision
        'drifted'
    """
    table, subset = load_labelled_slice(labels, config, where, columns, subset)
    if not (old and new):
        old, new = _find_changed_model(config, old, new)
    old, new = require_judge(table, old), require_judge(table, new)
    if old == new:
        raise InputError(f"`old` and `new` are both {old}.")
    reference, expensive = find_reference(table, reference), find_judge(table, config.judge.model)
    scoring = resolve_scoring(
        table,
        config,
        reference,
        [old, new, expensive],
        passing=passing,
        scale=scale,
        threshold=threshold,
        judge_thresholds=map_cheap_threshold(cheap_threshold, old, new),
    )
    unrelated = scoring.find_unrelated_columns(table, [old, new, reference, expensive])
    reference = _resolve_reference(table.drop(columns=unrelated), reference, old, new, config)
    unused = set(list_judges(table)) - {old, new, reference, expensive}
    answers = scoring.combine_criteria(scoring.convert(table.drop(columns=list(unused))))
    study = LabelStudy(answers, reference, [old, new], subset, scoring.scale)
    if scoring.scale:
        names = list_judges(answers)
        answers = answers.copy()
        answers[names] = restore_units(answers[names].to_numpy(), scoring.scale)
    old_verdicts, yardstick = answers[old], None
    if expensive in (old, new):  # The suite's history was graded by the old version.
        yardstick = old_verdicts
    elif expensive and expensive != reference:
        yardstick = answers[expensive]
    result = drift(
        None if reference == old else answers[reference],
        old_verdicts,
        answers[new],
        catch_tolerance=catch_tolerance,
        pass_tolerance=pass_tolerance,
        weights=None if subset else study.design.compute_weights(study.is_labelled),
        clusters=study.design.clusters,
        subset=subset,
        case_ids=study.get_column("case_id"),
        systems=study.get_column("system"),
        expensive=yardstick,
        scale=scoring.scale,
        config=scoring.match_suite(config),
        cases=cases,
    )
    attributes = answers.filter(["category", "system"])
    return replace(result, flipped=result.flipped.join(attributes, on="item_id"))


def _resolve_reference(
    labels: pd.DataFrame, reference: str | None, old: str, new: str, config: Config
) -> str:
    """Return `reference`, or `old` if the table has no column that could be a reference."""
    if reference == new:
        raise InputError(f"`new` and `reference` are both {new}.")
    models = (find_judge(labels, name) for name in (config.judge.model, config.judge.cheap_model))
    excluded = {old, new, *models}
    candidates = [name for name in list_judges(labels) if name not in excluded]
    if reference is None and candidates:
        raise InputError(
            "No column is called human or reference. Set `reference` to one of "
            f"{format_list(candidates, MAX_LISTED_JUDGES)}, or to {old} to compare the two "
            "versions directly."
        )
    return reference or old


def _find_changed_model(config: Config, old: str | None, new: str | None) -> tuple[str, str]:
    remedy = "Name the two versions' columns with `old` and `new`."
    if (record := load_record(config)) is None:
        raise InputError(f"There is no calibration record to take the old version from. {remedy}")
    models = (record.judge, config.judge.model), (record.cheap_judge, config.judge.cheap_model)
    changes = [
        (recorded, current)
        for recorded, current in models
        if recorded and current and recorded != current
        if old in (None, recorded) and new in (None, current)
    ]
    if len(changes) > 1:
        raise InputError(f"Both judges differ from the record, so compare one at a time. {remedy}")
    if not changes:
        raise InputError(f"The configuration shows no such change from the record. {remedy}")
    return changes[0]
