"""evalplan.toml: the keys, their defaults and their limits."""

import difflib
import tomllib
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo

from evalplan import parameters
from evalplan.errors import InputError, check_fraction, format_list
from evalplan.parameters import Parameters, Scale, parse_scale

FILE_NAME = "evalplan.toml"


def parse_fraction(value: object, name: str = "the value", *, closed: bool = True) -> float:
    """Return a fraction written as `0.08` or `8%`. A bare `8` is refused, with a hint."""
    text = str(value).strip()
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        raise InputError(f"{name} must be a fraction such as 0.08 or 8%, not {value!r}.") from None
    return check_fraction(name, number / 100 if text.endswith("%") else number, closed=closed)


def _resolve_path(path: Path, info: ValidationInfo) -> Path:
    return info.context["directory"] / path if info.context else path


Fraction = Annotated[float, BeforeValidator(lambda value: parse_fraction(value))]
OpenFraction = Annotated[float, BeforeValidator(lambda value: parse_fraction(value, closed=False))]
Count = Annotated[int, Field(ge=1, le=10**9, strict=True)]
Amount = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Money = Annotated[Decimal, Field(ge=0)]
ScoreScale = Annotated[Scale, BeforeValidator(parse_scale)]
File = Annotated[Path, AfterValidator(_resolve_path)]
Values = Annotated[tuple[str, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
Files = Annotated[tuple[File, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]


class ConfigSection(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.model_fields:
                matches = difflib.get_close_matches(key.lower(), cls.model_fields, n=1)
                known = f"The keys here are {format_list(cls.model_fields, 20)}."
                hint = f"Did you mean {matches[0]!r}?" if matches else known
                raise InputError(f"unknown key {key!r}. {hint}")
        return values

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with `changes`. A change of None keeps the current value."""
        values = {key: getattr(self, key) for key in self.model_fields_set}
        values |= {key: value for key, value in changes.items() if value is not None}
        return _validate(type(self), values, source="")


class Suite(ConfigSection):
    """Where the results are. `cases`, `pass_rate` and `flip_rate` are assumed if there are none."""

    runs: Files = ()
    where: dict[str, str] = Field(default_factory=dict)
    columns: dict[str, str] = Field(default_factory=dict)
    threshold: float | None = None
    scale: ScoreScale | None = None
    baseline_from: str | None = None
    screening: bool = True
    cases: Count | None = None
    pass_rate: Fraction = parameters.DEFAULT_PASS_RATE
    flip_rate: Fraction = parameters.DEFAULT_FLIP_RATE


class Goal(ConfigSection):
    regression: OpenFraction = parameters.DEFAULT_REGRESSION
    churn: Fraction = parameters.DEFAULT_CHURN
    alpha: OpenFraction = parameters.DEFAULT_ALPHA
    power: OpenFraction = parameters.DEFAULT_POWER
    wait_seconds: Positive | None = None
    dollars_per_week: Money | None = None


class GateSettings(ConfigSection):
    """Rules for parts of the suite, and how the base commit is run."""

    must_pass: dict[str, Values] = Field(default_factory=dict)
    category_limits: dict[str, OpenFraction] = Field(default_factory=dict)
    criterion_limits: dict[str, OpenFraction] = Field(default_factory=dict)
    base: str | None = None
    base_setup: tuple[str, ...] = ()
    base_command: tuple[str, ...] = ()
    base_max_age_seconds: Amount = 3600
    cases_command: tuple[str, ...] = ()
    cases_file: File | None = None
    judge: str | None = None


class Schedule(ConfigSection):
    pushes_per_pull_request: Positive = 7
    pull_requests_per_week: Amount = 25
    nightly_runs_per_week: Amount = 7


class Caller(ConfigSection):
    """The settings that the system under test and the judge share."""

    model: str | None = None
    output_tokens: Amount = 0
    seconds_per_call: Positive | None = None
    requests_per_minute: Positive | None = None
    tokens_per_minute: Positive | None = None


class System(Caller):
    calls_per_case: Amount = 1
    input_tokens: Amount = 0


class PromptPart(ConfigSection):
    name: str
    tokens: Amount
    varies_by: Literal["nothing", "criterion", "case"] = "case"


class Judge(Caller):
    cheap_model: str | None = None
    concurrency: Count = 1
    prompt: tuple[PromptPart, ...] = ()
    rubric_version: str | None = None
    labels: File | None = None
    calibration: File | None = None


class Criterion(ConfigSection):
    deterministic: bool = False
    samples: Count = 1
    calls_per_sample: Count = 1
    scale: ScoreScale | None = None
    threshold: float | None = None
    weight: Positive = 1
    direction: Literal["higher", "lower"] = "higher"


class Levers(ConfigSection):
    short_circuit_share: Fraction = 0
    verdict_cache_hit_rate: Fraction = 0
    push_cases: Count | None = None
    batch_nightly: bool = False


class RetrySettings(ConfigSection):
    failure_rate: Fraction = 0
    storm_failure_rate: Fraction = 0.3
    max_attempts: Count = 4
    cap: Fraction = 0.1


class Spend(ConfigSection):
    usage: Files = ()
    production_dollars_per_week: Money | None = None


class Rate(ConfigSection):
    """Dollars per million tokens. Cache reads and writes cost `input` unless set."""

    input: Money
    output: Money
    cached_input: Money | None = None
    cache_write: Money | None = None
    cache_write_1h: Money | None = None
    batch_discount: Fraction = 0.5
    min_cache_prefix: Amount = 1024
    cache_reads_count_toward_limit: bool = True


class HarnessSettings(ConfigSection):
    """The command that `evalplan gate` runs for each wave."""

    name: str | None = None
    command: tuple[str, ...] = ()
    timeout_seconds: Positive = 1800
    max_waves: Count = parameters.DEFAULT_MAX_WAVES
    max_repeats: Count = parameters.DEFAULT_MAX_REPEATS
    startup_seconds: Amount | None = None
    seconds_per_trial: Amount | None = None


class Config(ConfigSection):
    """The settings of evalplan.toml. docs/configuration.md lists the keys of each table.

    Attributes:
        version: Of the format.
        suite: Where the runs are, and how to read them.
        goal: The drop to detect, the error rates, and the limits on the wait and the bill.
        gate: Must-pass cases, limits, the base commit and the judge of a push.
        schedule: How often pushes and nightly runs happen.
        system, judge: The calls of the system under test and of its judge.
        criteria: Each criterion's calls and scoring, by name.
        levers, retries: The assumptions of the forecast.
        spend: Where the recorded usage is.
        harness: The command that the gate runs.
        rates: Dollars per million tokens, by model.

    Example:
        >>> config = ep.Config()
        >>> config.replace(goal=config.goal.replace(regression="5%")).goal.regression
        0.05
    """

    version: Literal[1] = 1
    suite: Suite = Field(default_factory=Suite)
    goal: Goal = Field(default_factory=Goal)
    gate: GateSettings = Field(default_factory=GateSettings)
    schedule: Schedule = Field(default_factory=Schedule)
    system: System = Field(default_factory=System)
    judge: Judge = Field(default_factory=Judge)
    criteria: dict[str, Criterion] = Field(default_factory=dict)
    levers: Levers = Field(default_factory=Levers)
    retries: RetrySettings = Field(default_factory=RetrySettings)
    spend: Spend = Field(default_factory=Spend)
    harness: HarnessSettings = Field(default_factory=HarnessSettings)
    rates: dict[str, Rate] = Field(default_factory=dict)

    def get_parameters(self) -> Parameters:
        """Return the parameters of the regression test."""
        goal = self.goal
        return Parameters(goal.regression, goal.alpha, goal.power, goal.churn, self.suite.flip_rate)


def load_config(path: str | Path | None = None) -> Config:
    """Read a configuration. Paths in it are relative to its own directory.

    Args:
        path: A TOML file. By default ./evalplan.toml, or without one the defaults.

    Returns:
        The validated configuration.

    Example:
        >>> ep.load_config(ep.example_path()).judge.model
        'large'
    """
    if path is None and not Path(FILE_NAME).is_file():
        return Config()
    path = Path(path or FILE_NAME)
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid UTF-8 TOML: {error}.") from None
    return _validate(Config, values, source=f"{path}: ", context={"directory": path.parent})


def _validate(model: type[Any], values: Any, source: str, context: Any = None) -> Any:
    try:
        return model.model_validate(values, context=context)
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        location = ".".join(map(str, first["loc"]))
        cause = first["msg"].removeprefix("Value error, ").rstrip(".")
        end = "" if cause.endswith("?") else "."
        # Without a file, a one-word location is a Python parameter.
        location = f"`{location}`" if location.isidentifier() and not source else location
        raise InputError(f"{source}{location + ': ' if location else ''}{cause}{end}") from None
