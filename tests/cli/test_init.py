import re

import nibabel as nib
import numpy as np

from boldgraph.cli.init import build_config_template
from boldgraph.config.loading import read_config, resolve_config
from boldgraph.study.discover import load_study


def resolve_config_text(text, tmp_path, **overrides):
    (tmp_path / "printed.yaml").write_text(text)
    return resolve_config(read_config(tmp_path / "printed.yaml"), overrides)


def test_template_equals_defaults_with_or_without_comments(tmp_path):
    text = build_config_template(None)
    assert resolve_config_text(text, tmp_path) == resolve_config()
    uncommented, count = re.subn(r"(?m)^( *)# (\w+: )", r"\1\2", text.replace("# Also:", "# Also"))
    assert count > 50
    assert resolve_config_text(uncommented, tmp_path) == resolve_config()


def test_groups_are_inferred_or_marked_for_choice(tmp_path):
    table = tmp_path / "betas.csv"
    table.write_text('id,Diagnosis,A,B\n1,"case: #1",1,2\n2,Wild type,3,4\n')
    config = resolve_config_text(build_config_template(table), tmp_path, input=table)
    assert (config.groups.column, config.groups.control) == ("Diagnosis", "Wild type")
    assert load_study(config).groups == ("Wild type", "case: #1")

    table.write_text("id,group,A,B\n1,x,1,2\n2,y,3,4\n")
    assert "  # CHOOSE groups.control from x or y\n  # control: null" in build_config_template(table)


def test_rodent_species_is_inferred(tmp_path):
    directory = tmp_path / "rats/sub-01/func"
    directory.mkdir(parents=True)
    nib.save(nib.Nifti1Image(np.zeros((8, 8, 8, 5)), np.diag([4.0, 4, 4, 1])), directory / "sub-01_bold.nii")
    text = build_config_template(tmp_path / "rats")
    assert resolve_config_text(text, tmp_path).smoothing.fwhm == 0.6
    assert [
        key for key in ("species", "atlas", "template", "repetition_time") if f"CHOOSE {key}" not in text
    ] == []
    nib.save(
        nib.Nifti1Image(np.zeros((8, 8, 8, 5)), np.diag([40.0, 40, 40, 1])), directory / "sub-01_bold.nii"
    )
    assert "CHOOSE species" in build_config_template(tmp_path / "rats")
