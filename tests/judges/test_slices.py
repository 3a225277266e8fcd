import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score

import evalplan as ep
from evalplan.stats.kappa import compute_kappa


@pytest.fixture(scope="module")
def labels():
    return ep.read_labels(ep.example_path("labels.csv"))


@pytest.fixture
def known(labels):
    return labels[["small", "large", "category"]]


def test_choose_slice_is_unbiased_and_beats_random_sample(labels, known):
    verdicts, reference = labels["small"], labels["reference"]
    true_kappa, rng = cohen_kappa_score(verdicts, reference), np.random.default_rng(0)
    slice_errors, is_covered = [], []
    for seed in range(300):
        subset = ep.choose_slice(known, 120, seed)
        result = ep.agreement(verdicts, reference[list(subset.ids)], subset=subset)
        slice_errors.append(result.kappa - true_kappa)
        is_covered.append(result.interval.low <= true_kappa <= result.interval.high)
    pool_counts = pd.crosstab(reference, verdicts).to_numpy(int).ravel()
    random_counts = rng.multivariate_hypergeometric(pool_counts, 120, 5000).reshape(-1, 2, 2)
    random_errors = compute_kappa(random_counts / 120) - true_kappa
    assert np.mean(slice_errors) == pytest.approx(0, abs=0.01)
    assert np.mean(is_covered) >= 0.95
    assert np.mean(np.square(random_errors)) > 1.5 * np.mean(np.square(slice_errors))


@pytest.mark.parametrize("n", [8, 9, 77, 599, 600, 5000])
def test_choose_slice_has_size_n_and_weights_sum_to_pool(known, n):
    subset = ep.choose_slice(known, n)
    assert len(set(subset.ids)) == min(n, 600)
    assert sum(subset.weights) == pytest.approx(600)


def test_choose_slice_depends_only_on_seed(known):
    assert ep.choose_slice(known, 50, "a").ids == ep.choose_slice(known, 50, "a").ids
    assert ep.choose_slice(known, 50, "a").ids != ep.choose_slice(known, 50, "b").ids


def test_slice_load_restores_saved_design(labels, known, tmp_path):
    subset = ep.choose_slice(known, 100)
    loaded, rows = ep.Slice.load(subset.save(tmp_path / "slice.json")), labels.loc[list(subset.ids)]
    from_pool = ep.agreement(labels["small"], labels["reference"], subset=subset)
    from_slice = ep.agreement(rows["small"], rows["reference"], subset=loaded)
    assert (from_slice.kappa, *from_slice.interval) == pytest.approx(
        (from_pool.kappa, *from_pool.interval)
    )
    assert from_pool.items == 100


def test_slice_load_rejects_newer_version(known, tmp_path):
    path = ep.choose_slice(known, 20).save(tmp_path / "slice.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 2}))
    with pytest.raises(ep.InputError, match=r"version 2\. Upgrade"):
        ep.Slice.load(path)


def test_agreement_rejects_slice_with_unlabelled_stratum(labels, known):
    subset = ep.choose_slice(known, 100)
    with pytest.raises(ep.InputError, match="would be biased"):
        ep.agreement(labels["small"], labels["reference"][labels["small"] == 0], subset=subset)


def test_choose_slice_rejects_invalid_input(known):
    with pytest.raises(ep.InputError, match="at least 8"):
        ep.choose_slice(known, 5)
    with pytest.raises(ep.InputError, match="duplicated"):
        ep.choose_slice(pd.concat([known, known]), 50)
    with pytest.raises(ep.InputError, match="indexed by item id"):
        ep.agreement([1, 0], [1, 0], subset=ep.choose_slice(known, 50))
