import numpy as np
import pandas as pd
import pytest

from boldgraph.classify.evaluation import confounds
from boldgraph.errors import InputError


def test_encode_covariates_maps_unknown_values_to_nan():
    levels = confounds.find_covariate_levels(pd.DataFrame({"site": ["1", "2", "1"], "age": [3, None, 5]}))
    actual = confounds.encode_covariates(pd.DataFrame({"site": ["2", "3"], "age": [None, 4]}), levels)
    np.testing.assert_array_equal(actual, [[0, 1, np.nan], [np.nan, np.nan, 4]])


@pytest.mark.parametrize(
    ("values", "message"),
    [(["1", "2", "3", "old"], "'old' among"), ([None] * 4, "No included"), (list("abcd"), "too many")],
)
def test_invalid_covariates_raise(values, message):
    with pytest.raises(InputError, match=message):
        confounds.check_removable_covariates(pd.DataFrame({"age": values}))
