import pytest
from hypothesis import given
from hypothesis import strategies as st

from boldgraph.errors import InputError
from boldgraph.stats.formula import add_marginal_terms, parse_formula


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("group", ["group"]),
        ("a*b + age", ["a", "b", "age", "a:b"]),
        ("a * b * c", ["a", "b", "c", "a:b", "a:c", "b:c", "a:b:c"]),
        ("a + b:a + a:b + a:a", ["a", "a:b"]),
        ("a * b:c", ["a", "b:c", "a:b:c"]),
        ("symptom score", ["symptom score"]),
    ],
)
def test_parse_formula_expands_terms(formula, expected):
    assert [":".join(term) for term in parse_formula(formula)] == expected


@pytest.mark.parametrize("formula", ["", "a +", "a ** 2", "y ~ a", "log(age)", "a*b*c*d*e", "(1|subject)"])
def test_parse_formula_rejects_other_syntax(formula):
    with pytest.raises(InputError, match=r"design\.formula"):
        parse_formula(formula)


@given(st.lists(st.lists(st.sampled_from("abcd"), min_size=1, max_size=4), min_size=1, max_size=3))
def test_crossed_terms_contain_their_marginal_terms(summands):
    terms = parse_formula(" + ".join(map("*".join, summands)))
    assert set(add_marginal_terms(terms)) == {(), *terms}
