"""Where the worked example and the notebooks are, in a wheel or in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
ROOT = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent


def example_path(name: str = "evalplan.toml") -> Path:
    """Return the path of a file of the simulated worked example.

    Args:
        name: "evalplan.toml", "runs.csv", "labels.csv", "usage.parquet" or "calibration.json".

    Returns:
        The path, in the wheel or in the checkout.

    Example:
        >>> ep.example_path("runs.csv").is_file()
        True
    """
    return ROOT / "data" / name
