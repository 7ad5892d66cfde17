"""Check that a run normalised by another tool is in the template's space."""

from typing import Any

import numpy as np

from boldgraph.errors import ScanError
from boldgraph.preprocess.registration.pipelines import normalise_image
from boldgraph.preprocess.registration.template import Template
from boldgraph.preprocess.registration.volume import ImageVolume

MAX_OFFSET = 4.0  # u: 8 mm in a human


def check_template_space(image: ImageVolume, template: Template, species: str) -> dict[str, Any]:
    """Register `image` again, and return a verdict from the brain's RMS displacement."""
    try:
        result = normalise_image(image, template, "bold", species, "none")
    except ScanError as error:  # mean-centred series have no anatomical contrast, but are valid input
        return {"verdict": "unverified", "reason": str(error)}
    brain = template.make_reference("bold").brain
    offset = float(np.sqrt(((result.mapping.transform_points(brain) - brain) ** 2).sum(1).mean()))
    reason = f"registering it to the template again would move the brain by {offset:.1f} mm"
    if result.verdict != "passed":
        verdict, reason = "unverified", f"{reason}, but that fit is itself uncertain: look at the overlay"
    elif offset > MAX_OFFSET * template.unit:
        verdict, reason = "failed", f"{reason}: give images in the space of template.image and of the atlas"
    else:
        verdict = "passed"
    return result.to_dict() | {"verdict": verdict, "reason": reason}
