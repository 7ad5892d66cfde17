import pytest

from boldgraph.classify.models.registry import check_group_sizes
from boldgraph.errors import InputError


@pytest.mark.parametrize(
    ("sizes", "folds", "remedy"),
    [
        ({"a": 3, "b": 9}, 4, "folds to 3"),
        ({"a": 3, "b": 9}, 2, "folds to 3"),
        ({"a": 9}, 4, "each of two groups"),
    ],
)
def test_invalid_group_sizes_raise(sizes, folds, remedy):
    with pytest.raises(InputError, match=remedy):
        check_group_sizes(sizes, folds)
