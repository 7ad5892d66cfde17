# Input, param and cost functions of scans.smk.


from boldgraph.io.files import split_name
from boldgraph.study.bundled_template import find_bundled_template
from boldgraph.study.requirements import get_default_strategy

IS_RAW = study.entry == "raw"
HAS_MATRICES = study.entry == "matrices"
ANATOMIES = {scan.anatomy.name: scan.anatomy for scan in study.scans if scan.anatomy}
DENOISE_STRATEGY = settings.denoise.strategy or ("motion6" if HAS_IMAGES else "detrend")
DEFAULT_STRATEGY = get_default_strategy(study.entry, study.scans, settings)


def get_scan(wildcards):
    return SCANS[wildcards.scan]


def get_sidecar_value(key):
    return lambda wildcards: get_scan(wildcards).metadata.get(key)


def get_scan_attribute(name):
    return lambda wildcards: getattr(get_scan(wildcards), name)


def get_template_files(wildcards):
    files = {role: file for role, file in settings.template if file}
    if "image" not in files:
        files |= {f"bundled/{role}": file for role, file in find_bundled_template().items()}
    return files


def get_bold_files(wildcards):
    return get_scan(wildcards).files


def get_field_map(wildcards):
    return get_scan(wildcards).field_map if settings.realign.distortion else None


def get_field_map_files(wildcards):
    field_map = get_field_map(wildcards)
    return {f"field_map/{role}": file for role, file in field_map.files.items()} if field_map else {}


def get_field_map_settings(wildcards):
    field_map = get_field_map(wildcards)
    return {"metadata": field_map.metadata} if field_map else None


def get_anatomy(wildcards):
    return get_scan(wildcards).anatomy if IS_RAW and settings.registration.anatomy else None


def get_anatomy_files(wildcards):
    if (anatomy := get_anatomy(wildcards)) is None:
        return {}
    return {
        "anatomy": anatomy.image,
        "normalisation": format_scan_path(rules.normalise.output.normalisation, anatomy),
        "anatomy_facts": format_scan_path(rules.normalise.output.facts, anatomy),
    }


def get_anatomy_contrast(wildcards):
    anatomy = get_anatomy(wildcards)
    return anatomy and anatomy.contrast


def get_source_confounds(wildcards):
    """Return the confounds that another tool wrote. A raw run's are estimated here."""
    return optional(get_scan(wildcards).confounds or [], not IS_RAW)


def get_component_sidecar(wildcards):
    """Return the sidecar in which the confounds' reader looks up each aCompCor component's mask."""
    confounds = get_source_confounds(wildcards)
    if not confounds or "acompcor" not in DENOISE_STRATEGY:
        return []
    sidecar = confounds.with_name(f"{split_name(confounds.name)[0]}.json")
    return optional(sidecar, sidecar.is_file())


def has_contrast_image(scan):
    """Contrast images are written on request, and for the DAG's voxel screen."""
    is_screened = "dag" in settings.analyses and settings.dag.screen is not None
    return HAS_IMAGES and capabilities.has_glm(study, scan) and (settings.images.contrast or is_screened)


def get_image_model_files(wildcards):
    scan = get_scan(wildcards)
    if not has_contrast_image(scan):
        return {"facts": format_scan_path(rules.extract.output.facts, scan)}
    return {role: format_scan_path(rules.glm.output[role], scan) for role in ("weights", "facts")}


def list_scan_results(scans):
    """List a file of each last task in the chains of `scans`."""
    with_images = [
        scan for scan in scans if has_contrast_image(scan) or (HAS_IMAGES and settings.images.bold)
    ]
    return [
        *expand_scans(rules.connectivity.output.facts, optional(scans, HAS_SERIES and not HAS_MATRICES)),
        *expand_scans(rules.images.output.facts, with_images),
        *expand_scans(rules.scan_page.output.page, scans),
    ]


@cache
def estimate_megabytes(files):
    """Estimate the size of `files` in memory, taking gzip to halve it."""
    return sum(file.stat().st_size * (2 if file.suffix == ".gz" else 1) for file in files) / 1e6


def scale_with_scan(base, per_megabyte):
    return lambda wildcards: base + per_megabyte * estimate_megabytes(get_scan(wildcards).files)
