import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nilearn.glm import expression_to_contrast_vector

from boldgraph.errors import InputError
from boldgraph.preprocess.regression.contrasts import make_default_contrast, parse_contrast

TRIAL_TYPES = ["go", "no", "no-go", "left hand", "left", "0-back", "2-back", "1", "2", "a/b (x)", "Tone"]


@pytest.mark.parametrize(
    ("expression", "weights"),
    [
        ("no-go - go", {"no-go": 1, "go": -1}),
        ("no-go-go", {"no-go": 1, "go": -1}),
        ("no - go", {"no": 1, "go": -1}),
        ("'no'-\"go\"", {"no": 1, "go": -1}),
        ("left hand-left", {"left hand": 1, "left": -1}),
        ("2-back - 0-back", {"2-back": 1, "0-back": -1}),
        ("2 - 1", {"2": 1, "1": -1}),
        ("2*go - (1 + 2)/2", {"go": 2, "1": -0.5, "2": -0.5}),
        ("go*2 - no", {"go": 2, "no": -1}),
        ("1/2*go + 1/2*no", {"go": 0.5, "no": 0.5}),
        ("-a/b (x) + .5*tone", {"a/b (x)": -1, "Tone": 0.5}),
        ("GO \N{EN DASH} rest ", {"go": 1}),
        ("go > no", {"go": 1, "no": -1}),
        ("go + left > no + Tone", {"go": 1, "left": 1, "no": -1, "Tone": -1}),
    ],
)
def test_parse_contrast_accepts_literal_trial_types(expression, weights):
    assert parse_contrast(expression, TRIAL_TYPES) == weights


expressions = st.recursive(
    st.sampled_from(["a", "b", "c"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, st.sampled_from("+-"), inner)
        | st.builds(str.format, st.sampled_from(["-{}", "3 * {}", "{}/4", "{} * -0.5"]), inner)
    ),
    max_leaves=6,
)


@given(expressions)
def test_parse_contrast_matches_nilearn(expression):
    expression = f"d - {expression}"
    weights = parse_contrast(expression, "abcd")
    expected = expression_to_contrast_vector(expression, list("abcd"))
    np.testing.assert_allclose([weights.get(name, 0) for name in "abcd"], expected)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("Tonne - go", "is it 'Tone'"),
        ("go * no", "multiplies"),
        ("go / 0", "zero"),
        ("go + 3", "plain number"),
        ("go - go", "no trial type a usable weight"),
        ("1e999 * go", "usable weight"),
        ("(go", "not closed"),
        ("go)", "stray"),
        ("go no", "without an operator"),
        ("", "lacks its term"),
        ("(" * 500 + "go", "nests"),
        ("print('go')", "no event has the trial type 'print'"),
    ],
)
def test_parse_contrast_reports_syntax_errors(expression, message):
    with pytest.raises(InputError, match=message):
        parse_contrast(expression, TRIAL_TYPES)


@settings(max_examples=300)
@given(st.text("go n12-+*/()>'.e\n", max_size=12))
def test_parse_contrast_raises_only_input_error(text):
    with contextlib.suppress(InputError):
        assert set(parse_contrast(text, TRIAL_TYPES)) <= set(TRIAL_TYPES)


def test_default_contrast_compares_stimuli_with_rest():
    assert make_default_contrast(["b", "a", "b"]) == {"a": 0.5, "b": 0.5}
    assert make_default_contrast(["a", "Fixation"]) == {"a": 1, "Fixation": -1}
    assert parse_contrast("a - rest", ["a", "Rest"]) == {"a": 1, "Rest": -1}
    with pytest.raises(InputError, match="no stimulus"):
        make_default_contrast(["rest"])
