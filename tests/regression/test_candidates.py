import numpy as np
import pandas as pd
import pytest
import suites

import evalplan as ep
from evalplan.readers.candidates import read_candidates
from evalplan.stats.multiplicity import adjust_holm

RATE = suites.draw_rates(cases=300)
MAIN = ep.baseline(suites.make_runs(suites.draw_runs(RATE, 20)))


def draw_candidate(drop, seed):
    return suites.make_runs(suites.draw_runs(RATE * (1 - drop / RATE.mean()), 1, 100 + seed))


def test_adjust_holm_matches_a_worked_example():
    adjusted = adjust_holm(np.array([0.01, 0.04, 0.03, 0.005, 0.6]))
    assert adjusted == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.6])


def test_compare_candidates_ranks_decides_and_prices():
    same = ep.read_runs(draw_candidate(0, 0).to_frame().assign(dollars=0.02, seconds=3))
    ranking = ep.compare_candidates(
        MAIN, {"worse": draw_candidate(0.2, 1), "same": same, "twin": draw_candidate(0, 2)}
    )
    table = ranking.to_frame().loc[["same", "twin", "worse"]]
    assert table["decision"].tolist() == ["clear", "clear", "regression"]
    assert table["may_be_best"].tolist() == [True, True, False]
    assert (ranking.decision, ranking.candidates[-1].system) == ("regression", "worse")
    rows = {row["system"]: row for row in ranking.to_dict()["candidates"]}
    assert (rows["same"]["dollars_per_run"], rows["twin"]["dollars_per_run"]) == ("6", None)
    assert rows["worse"]["interval"][0] < 0.2 < rows["worse"]["interval"][1]
    assert len(ranking.summary().tables[0].rows) == 3


def test_compare_candidates_corrects_an_alarm_for_the_number_of_tests():
    tried = (draw_candidate(0.02, seed) for seed in range(50))
    marginal = next(each for each in tried if 0.02 < ep.compare(MAIN, each).p_value < 0.05)
    others = {f"other-{seed}": draw_candidate(0, seed) for seed in range(3)}
    assert ep.compare_candidates(MAIN, {"marginal": marginal}).decision == "regression"
    assert ep.compare_candidates(MAIN, {"marginal": marginal} | others).decision != "regression"


def test_compare_candidates_rarely_excludes_an_equal_candidate_from_the_best():
    pool, rng = [draw_candidate(0, seed) for seed in range(12)], np.random.default_rng(0)
    rankings = (
        ep.compare_candidates(MAIN, {str(i): pool[i] for i in rng.choice(12, 4, replace=False)})
        for _ in range(5)
    )
    assert np.mean([each.may_be_best for ranking in rankings for each in ranking.candidates]) >= 0.9


def test_compare_candidates_names_the_system_with_bad_input():
    other = ep.read_runs(pd.DataFrame({"case_id": ["x"], "passed": [1]}))
    with pytest.raises(ep.InputError, match=r"system 'b'.*no case in common"):
        ep.compare_candidates(MAIN, {"a": draw_candidate(0, 0), "b": other})
    with pytest.raises(ep.InputError, match="candidates"):
        ep.compare_candidates(MAIN, {})


def test_read_candidates_leaves_out_the_baseline_only_in_its_own_file(tmp_path):
    table = suites.make_table(suites.draw_runs(RATE, 1))
    systems = pd.concat(table.assign(system=name, team=name < "c") for name in "abc")
    own, other = tmp_path / "own.csv", tmp_path / "other.csv"
    for path in (own, other):
        systems.to_csv(path, index=False)
    config = ep.Config(suite={"runs": [own]})
    history = ep.read_runs(own, {"system": "a"})
    assert list(read_candidates(own, config, history)) == ["b", "c"]
    assert list(read_candidates(other, config, history)) == ["a", "b", "c"]
    assert list(read_candidates(other, config, history, {"team": True})) == ["a", "b"]
    assert list(read_candidates(own, config, history, {"system": "a"})) == [""]
    assert list(read_candidates(table, config, history)) == [""]
