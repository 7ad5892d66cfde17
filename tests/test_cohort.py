import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from boldgraph.cohort import BetaCohort, SeriesCohort


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.lists(st.integers(1, 9), min_size=1, max_size=3), max_size=4))
def test_series_cohort_round_trips(tmp_path_factory, lengths):
    rng = np.random.default_rng(0)
    runs = [
        [rng.normal(size=(length, 2)).astype(np.float32) for length in subject_runs]
        for subject_runs in lengths
    ]
    cohort = SeriesCohort([f"{index:03}" for index in range(len(runs))], ["NA", "Noyau é"], runs)
    path = tmp_path_factory.mktemp("cohort") / "series"
    cohort.save(path)
    loaded = SeriesCohort.load(path)
    assert (loaded.subjects, loaded.regions) == (cohort.subjects, cohort.regions)
    assert [[run.tolist() for run in subject_runs] for subject_runs in loaded.runs] == [
        [run.tolist() for run in subject_runs] for subject_runs in runs
    ]


def test_beta_cohort_round_trips(tmp_path):
    cohort = BetaCohort(["007", "1e3"], ["a", "b"], np.array([[1.0, np.nan], [2.0, 3.0]]))
    cohort.save(tmp_path / "betas.npz")
    loaded = BetaCohort.load(tmp_path / "betas.npz")
    assert (loaded.subjects, loaded.regions) == (cohort.subjects, cohort.regions)
    np.testing.assert_array_equal(loaded.betas, cohort.betas)
