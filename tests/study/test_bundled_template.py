import subprocess
import sys

from boldgraph.study.bundled_template import find_bundled_template


def test_find_bundled_template_returns_existing_files():
    files = find_bundled_template()
    assert list(files) == ["t1", "gm", "wm"]
    assert all(path.is_file() for path in files.values())


def test_find_bundled_template_imports_neither_nilearn_nor_numpy():
    code = (
        "import sys; from boldgraph.study.bundled_template import find_bundled_template;"
        "find_bundled_template(); print(sorted({'nilearn', 'numpy'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
