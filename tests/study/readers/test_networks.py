import pytest

from boldgraph.errors import InputError
from boldgraph.study.readers.networks import find_networks

REGIONS = ["7Networks_LH_SomMot_1", "17Networks_RH_DefaultA_pCunPCC_2", "Insula-L"]


def test_schaefer_names_give_networks(write_file):
    labels = write_file("labels.txt", "1 Insula-L\n2 Thalamus\n")
    assert list(find_networks(REGIONS, None, labels).values()) == ["SomMot", "DefaultA"]


def test_setting_precedes_the_label_table(write_file):
    labels = write_file("labels.tsv", "left\tright\tname\tnetwork\n1\t2\tInsula\tSalience\n")
    table = write_file("networks.csv", "Region,Network\ninsula-l,Limbic\n7Networks_LH_SomMot_1,n/a\n")
    assert find_networks(REGIONS, None, labels) == {"Insula-L": "Salience"}
    assert find_networks(REGIONS, table, labels) == {"Insula-L": "Limbic"}


def test_table_of_other_regions_is_rejected(write_file):
    with pytest.raises(InputError, match="none of the regions"):
        find_networks(REGIONS, write_file("networks.tsv", "name\tnetwork\nV1\tVisual\n"), None)
