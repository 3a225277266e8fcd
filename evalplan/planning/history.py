"""The history of a configuration: its report with prices, and the acceptance of a drop."""

from pathlib import Path

import pandas as pd
import tomlkit

from evalplan.config import Config
from evalplan.costs.suite import fit_baseline, limit_repeats, measure_costs
from evalplan.regression.history.analysis import HistoryReport, build_report
from evalplan.runs import Runs
from evalplan.tables.output import write_text


def analyze_suite(config: Config, history: Runs) -> HistoryReport:
    """Return the report, with costs from the runs, the recorded usage or the configured rates."""
    main, graph = measure_costs(config, fit_baseline(config, history))
    if (price := graph.price_trial()) is not None:
        main = main.add_costs(pd.DataFrame({"dollars": float(price)}, main.ids))
    max_repeats = limit_repeats(config, history).harness.max_repeats
    return build_report(
        history, main, config.get_parameters(), config.suite.baseline_from, max_repeats
    )


def write_baseline_from(path: Path, run_id: str) -> None:
    """Set `baseline_from` under [suite], keeping the file's comments and line endings."""
    text = path.read_bytes().decode("utf-8-sig") if path.exists() else ""
    document = tomlkit.parse(text.replace("\r\n", "\n"))
    document.setdefault("suite", tomlkit.table())["baseline_from"] = run_id
    write_text(path, document.as_string().replace("\n", "\r\n" if "\r\n" in text else "\n"))
