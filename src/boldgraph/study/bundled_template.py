"""Locate the default human template, which nilearn ships, without importing nilearn or NumPy."""

from importlib.util import find_spec
from pathlib import Path

ROLES = ("t1", "gm", "wm")


def find_bundled_template() -> dict[str, Path]:
    """Return the MNI152 files by role: the T1w image, and the grey and white matter probability maps."""
    spec = find_spec("nilearn")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(
            "The default template is part of nilearn, which is not installed. "
            "Install nilearn, or set template.image.",
            name="nilearn",
        )
    directory = Path(spec.origin).parent / "datasets/data"
    return {role: directory / f"mni_icbm152_{role}_tal_nlin_sym_09a_converted.nii.gz" for role in ROLES}
