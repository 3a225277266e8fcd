import numpy as np
import suites
from matplotlib.figure import Figure

import evalplan as ep
from evalplan.plots.history import plot_case_heat_map, plot_run_means


def test_plots_show_four_broken_cases_among_thousands():
    values = np.ones((30, 5000))
    values[20:, [3, 900, 2000, 4999]] = 0
    report = ep.analyze_history(suites.make_runs(values))
    image = plot_case_heat_map(report, Figure().add_subplot()).images[0].get_array()
    top = image[: len(image) // 20]
    assert (top[:, :20] == 1).all() and (top[:, 20:] == 0).all() and (image[-1] == 1).all()
    lines = plot_run_means(report, Figure().add_subplot()).lines
    assert list(lines[-1].get_xdata()) == [19.5, 19.5]
