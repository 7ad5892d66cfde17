from hypothesis import example, given
from hypothesis import strategies as st

from boldgraph.report.values import format_p_value


@given(st.floats(1e-6, 1).map(lambda p: float(f"{p:.7g}")))
@example(0.0504)
@example(0.05)
@example(0.05000001)
def test_format_p_value_never_rounds_across_alpha(p):
    displayed = float(format_p_value(p))
    assert displayed > 0 and (displayed <= 0.05) == (p <= 0.05)
