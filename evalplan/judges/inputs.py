"""What a configuration supplies to a judge analysis: labels, record, suite and prices.

The functions named `load_*` are the only ones in this package that read a configured file.
"""

from collections.abc import Mapping
from decimal import Decimal

import pandas as pd

from evalplan.config import Config
from evalplan.costs.forecast import compute_dollars_per_case
from evalplan.costs.suite import fit_baseline, limit_repeats, measure_costs
from evalplan.errors import InputError, check_count
from evalplan.judges.power import PowerSetting
from evalplan.judges.record import CalibrationRecord
from evalplan.judges.returned_sheet import find_manifest, is_sheet, join_sheet, restore_ids
from evalplan.judges.slices import Slice
from evalplan.readers.labels import parse_labels, read_label_tables
from evalplan.readers.runs import read_suite
from evalplan.regression.power import build_power_model
from evalplan.stats.power import check_detectable
from evalplan.tables.layout import find_column
from evalplan.tables.sources import Paths

DEFAULT_PUSH_CASES = 100  # A round size at which to report power, if none is configured.


def load_labels(
    source: Paths | pd.DataFrame | None,
    config: Config,
    where: Mapping[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
) -> pd.DataFrame:
    """Read `source`, or else `judge.labels`. A DataFrame without ids is keyed by its index."""
    return load_labelled_slice(source, config, where, columns)[0]


def load_labelled_slice(
    source: Paths | pd.DataFrame | None,
    config: Config,
    where: Mapping[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
    subset: Slice | None = None,
) -> tuple[pd.DataFrame, Slice | None]:
    """Return the labels and their slice. A labeller's sheet is joined to its manifest.

    The manifest is `subset`, or else the .json file that has the sheet's name.
    """
    if source is None:
        source = config.judge.labels
    if source is None:
        raise InputError("Give a labels file, or set labels under [judge] in evalplan.toml.")
    if isinstance(source, pd.DataFrame):
        has_ids = "item_id" in source or "case_id" in source
        if not has_ids or source.index.name == "item_id":
            source = source.rename_axis("item_id").reset_index(drop="item_id" in source)
    tables = read_label_tables(source, columns)
    manifest = subset if isinstance(subset, Slice) else find_manifest(source)
    if manifest and all(is_sheet(table, manifest) for table in tables):
        if where:
            raise InputError("A sheet's weights are for the whole slice, so leave out `where`.")
        return parse_labels([join_sheet(table, manifest) for table in tables]), manifest
    if isinstance(subset, Slice):
        ids = list(map(str, subset.ids))
        tables = [restore_ids(table, "item_id", ids, is_complete=False) for table in tables]
    return parse_labels(tables, where), subset


def load_record(config: Config) -> CalibrationRecord | None:
    """Read `judge.calibration`, or return None if it is not set or does not exist."""
    path = config.judge.calibration
    return CalibrationRecord.load(path) if path and path.exists() else None


def load_setting(config: Config) -> PowerSetting:
    """Return the goal and the suite: measured from `suite.runs` if set, or else as configured.

    As in a plan, `spend.usage` is read with the runs, because case costs determine the subset.
    """
    suite = config.suite
    if suite.runs:
        main, _ = measure_costs(config, fit_baseline(config, read_suite(config)))
        flip_rate = suite.flip_rate if main.flip_rate is None else main.flip_rate
        model = build_power_model(limit_repeats(config, main.runs), main)
        setting = PowerSetting.from_config(config, len(main.ids), main.mean_score, flip_rate, model)
    else:
        setting = PowerSetting.from_config(config, suite.cases, suite.pass_rate, suite.flip_rate)
    check_detectable(setting.regression, setting.pass_rate)
    return setting


def resolve_push_cases(cases: int | None, config: Config, setting: PowerSetting) -> int:
    """Return `cases`, or else the configured size of a push, capped at that of the suite."""
    if cases is not None:
        return check_count("cases", cases)
    push_cases = config.levers.push_cases or DEFAULT_PUSH_CASES
    return min(push_cases, setting.cases or push_cases)


def compute_judge_price(config: Config, judge: str) -> Decimal | None:
    """Return the dollars per case with `judge` as the grader, or None if it is not priced."""
    if not config.judge.prompt or not (model := find_column(config.rates, judge)):
        return None
    return compute_dollars_per_case(config.replace(judge=config.judge.replace(model=model)))
