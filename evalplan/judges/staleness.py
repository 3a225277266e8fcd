"""The check that a calibration record still matches the configuration."""

import datetime
from dataclasses import dataclass
from enum import StrEnum, auto

from evalplan.config import Config
from evalplan.errors import InputError
from evalplan.judges.columns import find_judge
from evalplan.judges.fitness import Fit, qualifies_for_gate
from evalplan.judges.inputs import load_labels, load_record
from evalplan.judges.record import CalibrationRecord, compute_fingerprint
from evalplan.results import Result


class ConfigChangeCode(StrEnum):
    """What differs between a record and the configuration."""

    JUDGE = auto()
    CHEAP_JUDGE = auto()
    RUBRIC_VERSION = auto()
    LABELS_NOT_SET = auto()
    LABELS_MISSING = auto()
    LABELS_CHANGED = auto()


@dataclass(frozen=True)
class ConfigChange:
    """One difference. `recorded` and `current` are the two values, where they apply."""

    code: ConfigChangeCode
    recorded: str | None = None
    current: str | None = None


@dataclass(frozen=True)
class UnfitJudge:
    """A configured judge whose recorded tier, `fit`, is below the one that its use requires."""

    model: str
    fit: Fit
    required: Fit


@dataclass(frozen=True, repr=False)
class CalibrationCheck(Result):
    """The result of `check_calibration`.

    Attributes:
        changes: The differences between the record and the configuration.
        date: The date of the record.
        unfit: The configured judges that the record does not show to be fit for their use.

    Example:
        >>> ep.check_calibration(ep.load_config(ep.example_path())).changes
        ()
    """

    changes: tuple[ConfigChange, ...]
    date: datetime.date
    unfit: tuple[UnfitJudge, ...] = ()

    @property
    def stale(self) -> bool:
        return bool(self.changes)

    @property
    def decision(self) -> str:
        return "stale" if self.stale else "unfit" if self.unfit else "current"


def check_calibration(config: Config) -> CalibrationCheck:
    """Check that the calibration record matches the configured judges, rubric and labels.

    The judge that grades pushes, `gate.judge` or else `judge.model`, must also be fit for a gate,
    and the other for a smoke test.

    Args:
        config: The configuration. The files `judge.calibration` and `judge.labels` are read.

    Returns:
        The decision, "current", "stale" or "unfit", and each difference.

    Example:
        >>> config = ep.load_config(ep.example_path())
        >>> ep.check_calibration(config).decision
        'current'
    """
    if config.judge.calibration is None:
        raise InputError("No calibration record is configured. Set calibration under [judge].")
    if (record := load_record(config)) is None:
        raise InputError(f"{config.judge.calibration} is missing: run `evalplan calibrate`.")
    changes = find_config_changes(record, config)
    return CalibrationCheck(changes, record.date, _find_unfit_judges(record, config))


def _find_unfit_judges(record: CalibrationRecord, config: Config) -> tuple[UnfitJudge, ...]:
    """A judge that only its suite limits to a smoke test is not unfit for a gate."""
    judge, unfit = config.judge, []
    for model in (judge.model, judge.cheap_model):
        if model and (recorded := record.judges.get(model)):
            grades_pushes = model == (config.gate.judge or judge.model)
            can_gate = qualifies_for_gate(recorded.statistics)
            if recorded.fit == "nothing" or (grades_pushes and not can_gate):
                required: Fit = "gate" if grades_pushes else "smoke test"
                unfit.append(UnfitJudge(model, recorded.fit, required))
    return tuple(unfit)


def find_config_changes(record: CalibrationRecord, config: Config) -> tuple[ConfigChange, ...]:
    """Return each difference between `record` and `config`, whose labels file is read."""
    judge = config.judge
    candidates = (
        ConfigChange(ConfigChangeCode.JUDGE, record.judge, judge.model),
        ConfigChange(ConfigChangeCode.CHEAP_JUDGE, record.cheap_judge, judge.cheap_model),
        ConfigChange(ConfigChangeCode.RUBRIC_VERSION, record.rubric_version, judge.rubric_version),
    )
    changes = [change for change in candidates if change.recorded != change.current]
    if judge.labels is None:
        changes.append(ConfigChange(ConfigChangeCode.LABELS_NOT_SET))
    elif not judge.labels.exists():
        changes.append(ConfigChange(ConfigChangeCode.LABELS_MISSING, current=str(judge.labels)))
    elif not _matches_labels(record, config):
        changes.append(ConfigChange(ConfigChangeCode.LABELS_CHANGED))
    return tuple(changes)


def _matches_labels(record: CalibrationRecord, config: Config) -> bool:
    labels = load_labels(None, config, record.slice.where, record.slice.columns)
    names = record.slice.reference, *record.judges
    columns = [column for name in names if (column := find_judge(labels, name))]
    if len(columns) < len(names):
        return False
    return compute_fingerprint(labels, columns[0], columns[1:]) == record.slice.fingerprint
