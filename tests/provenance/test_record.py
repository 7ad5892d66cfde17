from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from boldgraph.errors import InputError
from boldgraph.provenance.privacy import redact_paths
from boldgraph.provenance.record import Record, get_record_path
from boldgraph.provenance.versions import describe_mixed_versions

RECORD = Record(
    "denoise", "sub-01", {"low": 1, "high": 2}, "c0de", {"series": {"path": "a.tsv", "sha256": "1"}}
)


@given(st.integers(0, 1000), st.integers(1, 255))
def test_record_with_any_changed_byte_is_rejected(tmp_path_factory, position, bit_mask):
    root = tmp_path_factory.mktemp("record")
    RECORD.write(root)
    file = root / get_record_path(RECORD.id)
    assert Record.read(file) == RECORD
    content = bytearray(file.read_bytes())
    content[position % len(content)] ^= bit_mask
    file.write_bytes(content)
    assert Record.read(file) is None


def test_newer_format_raises(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("boldgraph.provenance.record.FORMAT_VERSION", 99)
        RECORD.write(tmp_path)
    with pytest.raises(InputError, match="newer boldgraph"):
        Record.read(tmp_path / get_record_path(RECORD.id))


def test_swapped_setting_values_are_differences():
    swapped = replace(RECORD, settings={"low": 2, "high": 1})
    assert RECORD.find_differences(swapped) == ["`low` changed from 1 to 2", "`high` changed from 2 to 1"]


def test_only_mixed_library_versions_are_described():
    old = replace(RECORD, versions={"numpy": "2.4", "scipy": "1.18"})
    new = replace(RECORD, name="sub-02", versions={"numpy": "2.5", "scipy": "1.18"})
    (message,) = describe_mixed_versions([old, new])
    assert "numpy: 2.4 for denoise/sub-01; 2.5 for denoise/sub-02" in message


def test_redaction_replaces_whole_paths_only(tmp_path):
    text = f"{tmp_path}/sub-01.nii, {tmp_path}-results/x, /lab/atlas.nii and {Path.home()}/atlas.nii"
    redacted = redact_paths(text, tmp_path, Path(f"{tmp_path}-results"), [Path("/lab")])
    assert redacted == "INPUT/sub-01.nii, OUTPUT/x, EXTERNAL/atlas.nii and ~/atlas.nii"
