import pandas as pd
import pytest

from boldgraph.errors import InputError
from boldgraph.study.readers.labels import read_labels

TABLES = {
    "bids.tsv": "index\tname\tcolor\n0\tBackground\t#000\n12\tM1\t#f00\n3\tArea 17, left\t#0f0\n",
    "reversed.csv": 'Region Name,Label\nM1,12.0\n"Area 17, left",3\n',
    "label_is_the_name.csv": "Atlas of May\n\nID;Label\n3;Area 17, left\n12;M1\n",
    "bare.tsv": "12\tM1\n3\tArea 17, left\n",
    "plain.txt": "# my atlas\n3 Area 17, left\n12 M1\n",
    "freesurfer.txt": "#No. Label Name: R G B A\n0 Unknown 0 0 0 0\n"
    "3  Area 17, left  9 9 9 0\n12 M1 1 2 3 0\n",
    "snap.label": "####\n# ITK-SnAP Label Description File\n"
    "# IDX   -R-  -G-  -B-  -A--  VIS MSH  LABEL\n####\n"
    '    0     0    0    0        0  0  0    "Clear Label"\n'
    '    3   255    0    0     0.50  1  1    "Area 17, left"\n'
    '   12     0  255    0        1  1  1    "M1"\n',
}


@pytest.mark.parametrize("name", TABLES)
def test_read_labels_accepts_format_variants(write_file, name):
    assert list(read_labels(write_file(name, TABLES[name])).items()) == [(3, "Area 17, left"), (12, "M1")]


def test_read_labels_keeps_trailing_number_only_to_disambiguate(write_file):
    assert read_labels(write_file("a.txt", "1 Area 17\n2 Area 18\n")) == {1: "Area 17", 2: "Area 18"}
    assert read_labels(write_file("b.txt", "1 V1 2001\n2 V2 2002\n")) == {1: "V1", 2: "V2"}


def test_read_labels_selects_numbering_by_image_values(write_file):
    path = write_file("aal.tsv", "index\tname\tcode\n1\tV1\t2001\n2\tV2\t2002\n3\tunused\t2101\n")
    assert read_labels(path, [0, 1, 2]) == {1: "V1", 2: "V2", 3: "unused"}
    assert read_labels(path, [0, 2001, 2002]) == {2001: "V1", 2002: "V2", 2101: "unused"}


def test_read_labels_keeps_index_column_on_partial_match(write_file):
    path = write_file("t.tsv", "index\tname\trank\n1\tV1\t3\n2\tV2\t2\n4\tM1\t1\n")
    assert read_labels(path, [1, 2, 3]) == {1: "V1", 2: "V2", 4: "M1"}


def test_read_labels_disambiguates_duplicate_names(write_file):
    assert read_labels(write_file("t.csv", "index,name\n1,S1\n2,S1\n3,M1\n")) == {
        1: "S1 (1)",
        2: "S1 (2)",
        3: "M1",
    }


def test_read_labels_expands_hemisphere_columns(write_file):
    table = "Left Hemisphere Label,Right Hemisphere Label,Region of interest\n11,12,Insula\n30,30,Raphe\n"
    assert read_labels(write_file("t.csv", table), [11, 12, 30]) == {
        11: "Insula-L",
        12: "Insula-R",
        30: "Raphe",
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("V1\nV2\nM1\n", "never matched by position"),
        ("name\nV1\nV2\n", "no clear column of label values"),
        ("index,name\n1,V1\n1,V2\n", "names label 1 both V1 and V2"),
        ("index,name\n1,V1\n2.5,V2\n3,M1\n", "line 3, column index: '2.5' is not a label value"),
        (",name\n0,V1\n1,V2\n2,M1\n", "counts its regions from 0"),
    ],
)
def test_read_labels_error_names_cause(write_file, content, cause):
    with pytest.raises(InputError, match=cause):
        read_labels(write_file("labels.csv", content), [0, 1, 2, 3])


def test_read_labels_reads_published_atlases(test_data_directory):
    def read_expected(name):
        return pd.read_csv(test_data_directory / "atlases" / name, sep="\t", index_col="index")

    aal = read_expected("aal116/labels.tsv")
    assert read_labels(test_data_directory / "atlases/aal116/original/aal.nii.txt") == aal["name"].to_dict()
    by_code = read_labels(
        test_data_directory / "atlases/aal116/original/aal.nii.txt", aal["spm_code"].tolist()
    )
    assert by_code == aal.set_index("spm_code")["name"].to_dict()

    sigma = read_labels(
        test_data_directory / "atlases/sigma_rat/original/SIGMA_InVivo_Anatomical_Brain_Atlas_Labels.txt"
    )
    assert list(sigma) == list(read_expected("sigma_rat/sigma_anat_labels.tsv").index)
    assert (sigma[731], len(set(sigma.values()))) == ("Striatum-L", 234)

    functional = read_labels(test_data_directory / "atlases/sigma_rat/original/ratEPIatlas_labels.csv")
    for value, region in read_expected("sigma_rat/sigma_epi_labels.tsv")["region"].items():
        assert functional[value] in (" ".join(region.split()), f"{' '.join(region.split())} ({value})")
    assert read_labels(test_data_directory / "atlases/allen_mouse/labels.tsv")[3] == "Infralimbic area"
