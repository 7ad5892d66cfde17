"""nilearn's real fetchers run here on a filled data directory, with the network out of reach."""

import socket
import sys

import pytest

from boldgraph.config.loading import resolve_config
from boldgraph.errors import InputError
from boldgraph.io.nifti_header import read_header
from boldgraph.study.atlases import fetch_atlas
from boldgraph.study.discover import load_study
from boldgraph.study.readers.labels import read_labels

pytestmark = pytest.mark.filterwarnings("ignore:\\s*The following regions")  # the images here are stand-ins


@pytest.fixture(autouse=True)
def block_network(monkeypatch, tmp_path):
    def raise_network_error(*_, **__):
        raise OSError("no network")

    monkeypatch.setenv("BOLDGRAPH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NILEARN_DATA", str(tmp_path / "nilearn"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(socket, "getaddrinfo", raise_network_error)
    monkeypatch.setattr(socket.socket, "connect", raise_network_error)


def test_cached_atlas_needs_no_nilearn(write_file, tmp_path, monkeypatch):
    entries = "".join(f"<label><index>{2001 + n}</index><name>R{n}</name></label>" for n in range(2))
    write_file("nilearn/aal_SPM12/aal/atlas/AAL.xml", f"<atlas><data>{entries}</data></atlas>")
    source = write_file("nilearn/aal_SPM12/aal/atlas/AAL.nii", volumes=1)
    image, labels = fetch_atlas("AAL")
    assert read_header(image) == read_header(source)
    assert read_labels(labels) == {2001: "R0", 2002: "R1"}

    monkeypatch.setitem(sys.modules, "nilearn", None)
    write_file("study/sub-01/func/sub-01_bold.nii")
    config = load_study(resolve_config({"input": tmp_path / "study", "atlas": {"name": "aal"}})).config
    assert (config.atlas.name, config.atlas.image, config.atlas.labels) == ("aal", image, labels)
    assert load_study(resolve_config(config)).config == config
    with pytest.raises(InputError, match=r"Both atlas\.name and atlas\.image"):
        load_study(resolve_config(config.model_dump() | {"atlas": {"name": "aal3", "image": image}}))


def test_aal_falls_back_to_mirror(write_file, tmp_path, monkeypatch):
    entry = "<label><index>2001</index><name>Precentral_L</name></label>"
    files = write_file("AAL.nii", volumes=1), write_file("AAL.xml", f"<atlas><data>{entry}</data></atlas>")
    requests = []

    def fetch_files(directory, sources, **_):
        requests.append((directory, sources[0][1]))
        if len(requests) == 1:
            raise OSError("CERTIFICATE_VERIFY_FAILED")
        return files

    monkeypatch.setattr("nilearn.datasets.atlas.fetch_files", fetch_files)
    assert read_labels(fetch_atlas("aal")[1]) == {2001: "Precentral_L"}
    assert requests[1] == (tmp_path / "cache/downloads", "https://osf.io/s94qg/download")


def test_schaefer_is_numbered_from_one(write_file):
    stem = "nilearn/schaefer_2018/Schaefer2018_100Parcels_7Networks_order"
    write_file(
        f"{stem}.txt", "1\t7Networks_LH_Vis_1\t120\t18\t131\t0\n2\t7Networks_LH_Vis_2\t120\t18\t132\t0\n"
    )
    write_file(f"{stem}_FSLMNI152_2mm.nii.gz", volumes=1)
    assert read_labels(fetch_atlas("Schaefer-100")[1]) == {1: "7Networks_LH_Vis_1", 2: "7Networks_LH_Vis_2"}


def test_an_unknown_or_unreachable_atlas_names_the_remedy():
    with pytest.raises(InputError, match="Use aal, aal3, schaefer100"):
        fetch_atlas("sigma")
    with pytest.raises(InputError, match="could not be downloaded"):
        fetch_atlas("aal")
