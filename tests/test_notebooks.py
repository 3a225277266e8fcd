import nbclient
import nbformat
import pytest

from evalplan.bundle import ROOT

pytestmark = pytest.mark.slow

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))


def count_figures(notebook):
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert not [output for output in outputs if output.get("name") == "stderr"]
    return sum("image/png" in output.get("data", ()) for output in outputs)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs_and_is_committed_with_its_figures(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    committed = count_figures(notebook)
    assert count_figures(nbclient.execute(notebook, cwd=str(tmp_path))) == committed > 0
