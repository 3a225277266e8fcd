import pytest

import evalplan as ep


def load_text(tmp_path, text):
    path = tmp_path / "evalplan.toml"
    path.write_text(text, encoding="utf-8")
    return ep.load_config(path)


def test_load_config_parses_percentages_and_relative_paths(tmp_path):
    config = load_text(
        tmp_path, '\ufeffversion = 1\n[goal]\nregression = "5%"\n[suite]\nruns = "a.csv"'
    )
    assert (config.goal.regression, config.suite.runs) == (0.05, (tmp_path / "a.csv",))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[goal]\nregresion = 0.08", "goal: unknown key 'regresion'. Did you mean 'regression'"),
        ("[gaol]", "Did you mean 'goal'"),
        ("[goal]\nregression = 8", "goal.regression: .* write 0.08"),
        ("[goal]\npower = nan", "goal.power"),
        ("[goal]\nalpha = true", "goal.alpha"),
        ("[suite]\ncases = 1.5", "suite.cases"),
        ("[rates.a]\ninput = -1\noutput = 1", "rates.a.input"),
        ("version = 2", "version"),
        ("[goal", "not valid UTF-8 TOML.*"),
    ],
)
def test_load_config_names_the_invalid_key(tmp_path, text, cause):
    with pytest.raises(ValueError, match=f"evalplan.toml: .*{cause}"):
        load_text(tmp_path, text)
