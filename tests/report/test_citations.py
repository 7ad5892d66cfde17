import pytest

from boldgraph.report.citations import format_bibtex, format_reference, make_sentence


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        (
            "molder2021",
            "Mölder, F.; Jablonski, K. P.; Letcher, B. et al. (2021). Sustainable data analysis with "
            "Snakemake. F1000Research, 10, 33. doi:10.12688/f1000research.29032.2",
        ),
        (
            "andersson2001",
            "Andersson, J. L. R.; Hutton, C.; Ashburner, J.; Turner, R.; Friston, K. (2001). Modeling "
            "geometric deformations in EPI time series. NeuroImage, 13, 903\N{EN DASH}919.",
        ),
    ],
)
def test_format_reference_decodes_latex(key, expected):
    assert format_reference(key) == expected


def test_format_reference_keeps_underscore_in_doi():
    assert format_reference("varoquaux2010").endswith("doi:10.1007/978-3-642-15705-9_25")


def test_format_bibtex_keeps_case_protecting_braces():
    bibtex = format_bibtex({"DAG": [make_sentence("Text", "zheng2018")]})
    assert bibtex.startswith("@inproceedings{zheng2018,") and "{DAGs} with {NO TEARS}" in bibtex
