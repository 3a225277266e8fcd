import numpy as np
import pandas as pd
import pytest

import evalplan as ep
from evalplan.judges.study import whole_answers


def make_criteria(labels):
    item_ids, criteria = np.divmod(np.arange(len(labels)), 2)
    rows = pd.DataFrame({"item_id": item_ids, "criterion": criteria, "human": labels})
    return ep.read_labels(rows.assign(model=rows["human"]))


def test_whole_answers_fails_on_any_failure_and_passes_on_all_passes():
    answers = whole_answers(make_criteria([1, 1, 1, 0, 0, None, 1, None]))
    np.testing.assert_array_equal(answers["human"], [1, 0, 0, np.nan])


def test_whole_answers_rejects_classes():
    with pytest.raises(ep.InputError, match="verdicts or scores"):
        whole_answers(make_criteria(["a", "b", "a", None]))
