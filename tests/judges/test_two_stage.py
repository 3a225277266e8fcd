import pandas as pd
import pytest

import evalplan as ep

IDS = [f"c{i:02}" for i in range(100)]


def make_run(failed=(), unscored=()):
    passed = [None if i in unscored else i not in failed for i in range(100)]
    return ep.read_runs(pd.DataFrame({"case_id": IDS, "passed": passed}))


def test_compare_two_stage_counts_only_confirmed_changes():
    requested_ids = []

    def confirm(ids):
        requested_ids.extend(ids)
        return [case_id >= "c08" for case_id in ids]

    candidate = make_run(failed=[*range(12), 50], unscored=[60])
    result = ep.compare_two_stage(
        make_run(), make_run(failed=[50]), candidate, confirm, regression=0.06
    )
    assert requested_ids == [*IDS[:12], "c60"]
    assert (result.decision, result.p_value) == ("regression", pytest.approx(0.5**8))


def test_compare_two_stage_rejects_wrong_verdict_count():
    with pytest.raises(ep.HarnessError, match="1 verdicts for 2 cases"):
        ep.compare_two_stage(
            make_run(), make_run(), make_run(failed=[1, 2]), lambda ids: [True], regression=0.06
        )


def test_compare_two_stage_rejects_scores():
    scores = ep.read_runs(pd.DataFrame({"case_id": IDS, "score": 4}), scale=(1, 5))
    with pytest.raises(ep.InputError, match="`cheap_candidate` must hold verdicts"):
        ep.compare_two_stage(make_run(), make_run(), scores, lambda ids: [], regression=0.06)
