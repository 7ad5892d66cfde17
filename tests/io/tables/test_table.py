import gzip
import zipfile

import openpyxl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from boldgraph.common import limits
from boldgraph.errors import InputError
from boldgraph.io.tables.table import read_text_table

CLEAN = "id\tgroup\tage\n007\tcontrol\t1.5\nNA\twild type\t-20\n"
VARIANTS = {
    "clean.tsv": CLEAN,
    "commas.csv": CLEAN.replace("\t", ","),
    "commas_in_a.tsv": CLEAN.replace("\t", ", "),
    "european.CSV": CLEAN.replace("\t", ";").replace("1.5", "1,5"),
    "quoted_decimal.csv": 'id,group,age\n007,control,"1,5"\nNA,wild type,-20\n',
    "bom.tsv": "\ufeff" + CLEAN,
    "windows.tsv": CLEAN.replace("\n", "\r\n"),
    "old_mac.tsv": CLEAN.replace("\n", "\r"),
    "no_last_newline.tsv": CLEAN.rstrip(),
    "title.tsv": "Rats, spring cohort\n\n" + CLEAN,
    "details.csv": "sep=,\nid,study 4,\nExported,today,\n,,\n" + CLEAN.replace("\t", ","),
    "empty_rows.tsv": CLEAN.replace("\nNA", "\n\t\t\n  \nNA") + "\t\t\n\n",
    "margins.csv": "".join(f",{line},,\n" for line in CLEAN.replace("\t", ",").splitlines()),
    "notes_beside.csv": "id,group,age,,\n007,control,1.5,,id\nNA,wild type,-20,,\n",
    "case.tsv": CLEAN.replace("id\tgroup\tage", "ID \t Group\tAge (years)"),
    "hash.tsv": "# a comment\n#" + CLEAN,
    "spaces.txt": 'id  group       age\n007 control     1.5\nNA  "wild type" \u221220\n',
    "r_row_names.tsv": "id\tgroup\tage\n1\t007\tcontrol\t1.5\n2\tNA\twild type\t-20\n",
    "packed.tsv.gz": gzip.compress(CLEAN.encode()),
}


@pytest.fixture
def write_file(tmp_path):
    def write_content(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write_content


def read_columns(path):
    table = read_text_table(path, ["id"])
    ids, groups, ages = (table.require_column([name]) for name in ("id", "group", "age"))
    return table.get_column(ids), table.get_column(groups), table.parse_numbers([ages])


def write_workbook(path, **sheets):
    excel_workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = excel_workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    excel_workbook.save(path)
    return path


@pytest.mark.parametrize("name", VARIANTS)
def test_read_table_accepts_format_variants(write_file, name):
    assert read_columns(write_file(name, VARIANTS[name])) == (
        ["007", "NA"],
        ["control", "wild type"],
        [[1.5], [-20]],
    )


def test_read_table_selects_worksheet_by_header(tmp_path):
    rows = [
        ["Spring cohort"],
        [],
        ["ID", "Group", "Age"],
        ["007", "control", 1.5],
        [],
        ["NA", "wild type", -20],
    ]
    path = write_workbook(tmp_path / "book.xlsx", notes=[["Scanned in May"]], rats=rows)
    assert read_columns(path) == (["007", "NA"], ["control", "wild type"], [[1.5], [-20]])
    with pytest.raises(InputError, match="sheets old and new"):
        read_columns(write_workbook(tmp_path / "two.xlsx", old=rows, new=rows))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.tsv", "", "is empty"),
        ("t.tsv", "id\tgroup\tage\n", "header but no rows"),
        ("t.tsv", "name\tgroup\n1\ta\n", "has no column id"),
        ("t.tsv", CLEAN[:-8], "truncated: its last line, 3"),
        ("t.tsv.gz", gzip.compress(CLEAN.encode())[:-12], "truncated"),
        ("t.tsv", CLEAN + "8\ta\t1\t2\n", "line 4: 4 values where 3"),
        ("t.tsv", CLEAN.replace("1.5", "1,500"), "decimal comma or a thousands comma"),
        ("t.tsv", CLEAN.replace("-20", "2,5"), "line 3, column age: '2,5' has a comma while other"),
        ("t.tsv", CLEAN.replace("1.5", "#DIV/0!"), "line 2, column age: '#DIV/0!' is not a finite"),
        ("t.tsv", CLEAN.replace("1.5", "inf"), "not a finite number"),
        ("t.tsv", CLEAN.replace("1.5", "1_5"), "not a finite number"),
        ("t.tsv", CLEAN.replace("control", '"control'), "line 2: a quotation mark is never closed"),
        ("t.tsv", "id\tgroup\tage\tGROUP \tgroup\n1\ta\t2\tb\tc\n", "different columns named group"),
        ("t.csv", CLEAN.replace("control", "contrôle").encode("cp1252"), "line 2: this is not UTF-8"),
        ("t.xls", "x", "Save it as .xlsx"),
        ("t.xlsx", CLEAN, "not a whole .xlsx"),
    ],
)
def test_read_table_error_names_file_and_cause(write_file, name, content, cause):
    with pytest.raises(InputError, match=cause) as error_info:
        read_columns(write_file(name, content))
    assert name in str(error_info.value)


def test_read_table_enforces_size_limits(write_file, tmp_path, monkeypatch):
    sparse = tmp_path / "huge.tsv"
    with sparse.open("wb") as file:
        file.truncate(limits.MAX_TABLE_BYTES + 1)
    with pytest.raises(InputError, match="limit of 256 MiB"):
        read_columns(sparse)
    with pytest.raises(InputError, match="1,000,000 rows"):
        read_columns(write_file("long.tsv.gz", gzip.compress(b"id\n" * (limits.MAX_TABLE_ROWS + 1), 1)))
    with pytest.raises(InputError, match="10,000,000 cells"):
        read_columns(write_file("wide.tsv.gz", gzip.compress((b"1\t" * 20_000 + b"\n") * 501, 1)))
    monkeypatch.setattr(limits, "MAX_TABLE_BYTES", 10_000)
    with zipfile.ZipFile(tmp_path / "packed.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", " " * 20_000)
    with pytest.raises(InputError, match="past the limit"):
        read_columns(tmp_path / "packed.xlsx")


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from([*'\t\t,;\n\n\r "#.-1e\0', "id", "age", "group", "1.5", "n/a"]), max_size=30))
def test_read_table_returns_rectangle_or_raises_input_error(write_file, tokens):
    try:
        table = read_text_table(write_file("t.tsv", "".join(tokens)), ["id"])
        numbers = table.parse_numbers(range(len(table.header)))
    except InputError as error:
        assert "t.tsv" in str(error)
    else:
        assert {len(row) for row in numbers} == {len(table.header)}
