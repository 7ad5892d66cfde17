"""Read the XML label tables of FSL's atlases and of SPM's, such as AAL.xml."""

from pathlib import Path
from xml.etree import ElementTree

from boldgraph.errors import InputError
from boldgraph.io.files import read_bytes
from boldgraph.io.tables.table import TextTable


def read_xml_labels(path: Path) -> TextTable:
    """Return a table with the columns index (the value in the label image) and name."""
    try:
        root = ElementTree.fromstring(read_bytes(path))
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path} is not valid XML ({error}). Copy it again.") from None
    # In FSL's 4D atlases, `index` is a volume number, and the label image stores index + 1.
    offset = (root.findtext("header/type") or "").strip().lower().startswith(("probab", "statistic"))
    rows = []
    for label in root.iter("label"):
        if (index := label.get("index")) is not None:
            rows.append([str(int(index) + offset) if index.isdecimal() else index, label.text or ""])
        else:
            rows.append([(label.findtext("index") or "").strip(), label.findtext("name") or ""])
    if not rows:
        raise InputError(f"{path} has no <label> element. Give the XML file of an FSL or SPM atlas.")
    return TextTable(path, ["index", "name"], rows, list(range(1, len(rows) + 1)), None)
