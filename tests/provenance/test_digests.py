import hashlib
import os

from boldgraph.provenance import digests
from boldgraph.provenance.digests import DigestCache


def test_unchanged_file_is_read_once_and_new_content_with_old_mtime_is_detected(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "_CLOCK_TICK_NS", -(10**9))
    reads = []

    def read_file(path):
        reads.append(path)
        return path.read_text()

    file = tmp_path / "scan"
    file.write_text("old")
    cache = DigestCache()
    assert cache.get_or_compute(file, read_file) == "old"
    assert DigestCache(cache.persistent_entries).get_or_compute(file, read_file) == "old"
    assert len(reads) == 1

    before = file.stat()
    while file.stat().st_ctime_ns == before.st_ctime_ns:
        file.write_text("new")
        os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert DigestCache(cache.persistent_entries).get_or_compute(file, read_file) == "new"


def test_recently_written_file_is_not_cached(tmp_path):
    (tmp_path / "scan").write_bytes(b"data")
    cache = DigestCache()
    assert cache.get_digest(tmp_path / "scan") == hashlib.sha256(b"data").hexdigest()
    assert cache.persistent_entries == {}
    assert cache.get_digest(tmp_path / "absent") is None


def test_directory_digest_covers_names_and_contents_of_recorded_files_only(tmp_path):
    def hash_directory(*recorded):
        return DigestCache().get_directory_digest(tmp_path, "figures/", recorded)

    (tmp_path / "figures").mkdir()
    (tmp_path / "figures/a").write_text("1")
    before = hash_directory("figures/a")
    (tmp_path / "figures/b").write_text("1")
    assert hash_directory("figures/a", "elsewhere") == before != hash_directory("figures/b")
    (tmp_path / "figures/a").write_text("2")
    assert hash_directory("figures/a") != before
