import nibabel as nib
import numpy as np
from nipype import Node, Workflow

from boldgraph.config.loading import resolve_config
from boldgraph.interfaces.registration import Coregister, Normalise, PrepareTemplate, read_default_warp
from boldgraph.preprocess.registration.mni152 import load_mni152
from boldgraph.simulate.raw import Phantom
from boldgraph.study.bundled_template import find_bundled_template


def test_interfaces_connect_in_nipype_workflow(tmp_path):
    phantom = Phantom.human(2)
    scan = phantom.scan(np.zeros((1, 2)), seed=4)
    anatomy, mean = tmp_path / "my T1w.nii", tmp_path / "my mean.nii"
    scan.anatomy.to_filename(anatomy)
    scan.bold.to_filename(mean)

    template = Node(PrepareTemplate(), "template")
    normalise = Node(Normalise(anatomy_file=anatomy, warp="stiff", resample=True), "normalise")
    coregister = Node(Coregister(anatomy_file=anatomy, mean_file=mean), "coregister")
    workflow = Workflow("registration", base_dir=tmp_path)
    workflow.config["execution"] = {"crashdump_dir": str(tmp_path), "remove_unnecessary_outputs": False}
    workflow.connect(template, "template_dir", normalise, "template_dir")
    workflow.connect(template, "template_dir", coregister, "template_dir")
    workflow.connect(normalise, "normalisation_file", coregister, "normalisation_file")
    outputs = {node.name: node.result.outputs for node in workflow.run().nodes}

    assert outputs["coregister"].check["verdict"] == "passed"
    assert nib.load(outputs["coregister"].mapping_file).shape[3] == 3
    expected = phantom.template.get_fdata()
    resampled = nib.load(outputs["normalise"].resampled_file).get_fdata()
    assert np.corrcoef(expected[expected > 0], resampled[expected > 0])[0, 1] > 0.85


def test_default_warp_matches_config_for_each_species():
    for species in ("human", "rat", "mouse"):
        assert read_default_warp(species) == resolve_config({"species": species}).registration.warp


def test_rat_uses_stiff_warp_and_reruns_after_template_change(tmp_path):
    brain = load_mni152(find_bundled_template()).template.image.smooth_and_downsample(3)
    shrunk = np.diag([0.1, 0.1, 0.1, 1]) @ brain.affine
    nib.Nifti1Image(brain.data, shrunk).to_filename(tmp_path / "T2w.nii")
    checks = []
    for size in (1, 1.1):
        affine = np.diag([size, size, size, 1]) @ shrunk
        nib.Nifti1Image(brain.data, affine).to_filename(tmp_path / "template.nii")
        template = Node(PrepareTemplate(species="rat", image=tmp_path / "template.nii"), "template")
        normalise = Node(Normalise(species="rat", anatomy_file=tmp_path / "T2w.nii"), "normalise")
        workflow = Workflow("rat", base_dir=tmp_path)
        workflow.config["execution"]["crashdump_dir"] = str(tmp_path)
        workflow.connect(template, "template_dir", normalise, "template_dir")
        checks += [node.result.outputs.check for node in workflow.run().nodes if node.name == "normalise"]
    assert [check["warp"] for check in checks] == ["stiff", "stiff"]
    np.testing.assert_allclose([np.mean(check["scales"]) for check in checks], [1, 1 / 1.1], atol=0.02)
