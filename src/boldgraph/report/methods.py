"""Generate the methods text from the scan metadata, analysis summaries and provenance records."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import PurePosixPath
from typing import Any

from boldgraph.common.formatting import format_count, format_list, format_range
from boldgraph.report.citations import Paragraphs, Sentence, make_sentence
from boldgraph.report.exclusions import describe_exclusions
from boldgraph.report.methods_analyses import describe_classification, describe_dag
from boldgraph.report.methods_statistics import describe_statistics, describe_study_design
from boldgraph.report.report_data import ReportData
from boldgraph.report.values import is_missing

ENTRY_DESCRIPTIONS = {
    "raw": "raw scans",
    "preprocessed": "preprocessed images",
    "series": "ROI time series",
    "matrices": "connectivity matrices",
    "contrasts": "contrast images",
    "betas": "a table of region betas",
}


def build_methods(report_data: ReportData) -> Paragraphs:
    """Return the sentences of each non-empty paragraph, by title."""
    cluster_column = report_data.design["cluster_column"] if report_data.design else None
    paragraphs = {
        "Data": _describe_data(report_data),
        "Preprocessing": _describe_preprocessing(report_data)
        if report_data.entry in ("raw", "preprocessed") and report_data.included_scan_metadata
        else [],
        "Signals": _describe_signals(report_data),
        "Study design": describe_study_design(report_data.design, bool(report_data.statistics))
        if report_data.design
        else [],
        "Statistics": describe_statistics(report_data.statistics) if report_data.statistics else [],
        "Classification": describe_classification(
            report_data.classification, report_data.entry, cluster_column
        )
        if report_data.classification
        else [],
        "Effective connectivity": describe_dag(report_data.dag, report_data.entry) if report_data.dag else [],
        "Software": _describe_software(report_data),
    }
    return {title: sentences for title, paragraph in paragraphs.items() if (sentences := list(paragraph))}


def _describe_data(report_data: ReportData) -> Iterator[Sentence]:
    quality = report_data.cohort.summary
    counts, regions = quality["counts"], quality["regions"]
    scans = f" ({format_count(counts['scans'], 'scan')})" if counts["scans"] else ""
    yield make_sentence(
        f"The analysis began from {ENTRY_DESCRIPTIONS[report_data.entry]} of "
        f"{format_count(counts['participants'], 'subject')}{scans}"
    )
    groups = format_list((f"{size:,} in group {group}" for group, size in quality["groups"].items()), None)
    included = format_count(counts["included_participants"], "subject")
    yield make_sentence(f"It included {included}: {groups}" if groups else f"It included {included}")
    for text in describe_exclusions(report_data.cohort):
        yield make_sentence(text.removesuffix("."))
    atlas = report_data.config["atlas"]
    name = atlas["name"] or (atlas["image"] and PurePosixPath(atlas["image"]).name)
    text = f"It covered {format_count(regions['analysed'], 'region')}"
    text += f" of the atlas {name}" if name else ""
    if dropped := [entry["region"] for entry in regions["dropped"]]:
        text += f", after dropping {format_list(dropped, 10)}, which too many subjects lacked"
    yield make_sentence(text)
    if repetition_times := [
        metadata["repetition_time"]
        for metadata in report_data.included_scan_metadata
        if metadata.get("repetition_time")
    ]:
        yield make_sentence(f"The repetition time was {format_range(repetition_times)} s")


def _describe_preprocessing(report_data: ReportData) -> Iterator[Sentence]:
    config, scan_metadata = report_data.config, report_data.included_scan_metadata

    def describe_if(
        predicate: Callable[[dict[str, Any]], Any], text: str, *citation_keys: str
    ) -> Iterator[Sentence]:
        """Yield `text` if any scan satisfies `predicate`, with the scan count unless all do."""
        if count := sum(bool(predicate(metadata)) for metadata in scan_metadata):
            yield make_sentence(
                text
                + ("" if count == len(scan_metadata) else f" in {count:,} of {len(scan_metadata):,} scans"),
                *citation_keys,
            )

    dropped = format_range(metadata["non_steady"] for metadata in scan_metadata if metadata.get("non_steady"))
    yield from describe_if(
        lambda metadata: metadata.get("non_steady"),
        f"Dummy scans ({dropped} non-steady-state volumes) were dropped",
    )
    if report_data.entry == "raw":
        yield from describe_if(lambda metadata: metadata.get("slice_timing"), "Slice timing was corrected")
        yield make_sentence(
            "Motion was corrected by rigid-body least-squares realignment in two passes", "friston1995"
        )
        text = "The interaction of motion with susceptibility was corrected"
        yield from describe_if(lambda metadata: metadata.get("unwarp"), text, "andersson2001")
        text = "Susceptibility distortion was corrected from the field measured with the run"
        yield from describe_if(lambda metadata: metadata.get("distortion"), text)
        custom_template = config["template"]["image"]
        template = (
            f"the template {PurePosixPath(custom_template).name}"
            if custom_template
            else "the MNI152 template"
        )
        pipelines = {
            "anatomy": f"was rigidly coregistered to the anatomy, which was normalised to {template}",
            "functional": f"was registered directly to {template}",
        }
        for (pipeline, description), warped in product(pipelines.items(), (True, False)):
            transform = "an affine transform" + " and a nonlinear warp" * warped
            text = f"The mean functional image {description} by {transform}, maximising local correlation"
            matches = partial(_matches_registration, pipeline=pipeline, warped=warped)
            yield from describe_if(matches, text, *["fonov2009"] * (not custom_template))
        yield from describe_if(
            lambda metadata: any(
                check["verdict"] == "unverified" for check in metadata["registration"].values()
            ),
            "The automatic check could not verify the registration",
        )
    fwhm = config["smoothing"]["fwhm"]
    smoothed = f"smoothed with a Gaussian kernel of {fwhm} mm FWHM and " if fwhm else ""
    yield make_sentence(f"Images were {smoothed}averaged within each atlas region")


def _matches_registration(metadata: dict[str, Any], pipeline: str, warped: bool) -> bool:
    """Return whether the image registered to the template is `pipeline`'s, and its warp is as `warped`."""
    moving_image = "anatomy" if "anatomy" in metadata["registration"] else "functional"
    return moving_image == pipeline and (metadata["registration"][moving_image]["warp"] != "none") == warped


def _describe_signals(report_data: ReportData) -> Iterator[Sentence]:
    scan_metadata, limits = report_data.included_scan_metadata, report_data.config["quality"]
    if any(not is_missing(metadata.get("mean_fd")) for metadata in scan_metadata):
        text = f"Framewise displacement assumed a head radius of {limits['head_radius']} mm"
        yield make_sentence(f"{text}; the limit on its mean was {limits['max_mean_fd']} mm", "power2014")
    if (matrices := report_data.cohort.summary.get("matrices")) and matrices["projected"]:
        yield make_sentence(
            f"For classification and effective connectivity, {matrices['projected']:,} of the matrices were "
            "projected to positive definite by eigenvalue clipping"
        )
    models = [metadata["denoise"] for metadata in scan_metadata if "denoise" in metadata]
    if models:
        model, regressors = models[0], _describe_regressors(models)
        removed_terms = ["a linear trend"] * bool(model["detrend"]) + regressors
        if band := model["band"]:
            removed_terms.append(
                f"frequencies outside {band[0] or 0} to {band[1]} Hz"
                if band[1]
                else f"frequencies under {band[0]} Hz"
            )
        text = (
            f"Nuisance regression removed {format_list(removed_terms)} from each ROI time series in one model"
        )
        citation_keys = ["behzadi2007"] * any("CompCor" in name for name in regressors)
        yield make_sentence(
            text if removed_terms else "The ROI time series were not denoised", *citation_keys
        )
        if model["censor"]:
            censored = format_range(metadata["censored_volumes"] for metadata in scan_metadata)
            yield make_sentence(
                f"Scrubbing censored the volumes with a framewise displacement above {model['censor']} mm "
                f"({censored} in a scan)"
            )
        if counts := [
            count for metadata in scan_metadata if (count := len(metadata.get("outlier_volumes", ())))
        ]:
            yield make_sentence(
                f"Outlier volumes, in which most regions jumped, were censored in {len(counts):,} of "
                f"{len(scan_metadata):,} scans ({format_range(counts)} in a scan)"
            )
        volumes, degrees_of_freedom = (
            format_range(metadata[key] for metadata in scan_metadata)
            for key in ("kept_volumes", "degrees_of_freedom")
        )
        yield make_sentence(f"Scans kept {volumes} volumes and {degrees_of_freedom} degrees of freedom")
    if glm := next((metadata["glm"] for metadata in scan_metadata if "glm" in metadata), None):
        terms = ["the events convolved with SPM's canonical haemodynamic response"]
        terms += ["their time derivatives"] * bool(glm["derivative"]) + ["motion"] * bool(glm["motion"])
        terms += [f"drifts slower than {glm['high_pass']} s"] * bool(glm["high_pass"])
        contrasts = format_list((f"“{name}”" for name in glm["contrasts"]), None)
        yield make_sentence(
            "The design matrix of a general linear model with AR(1) noise held "
            f"{format_list([*terms, 'an intercept'])}"
        )
        yield make_sentence(f"The model gave each region's beta for {contrasts}")


def _describe_regressors(models: list[dict[str, Any]]) -> list[str]:
    """Describe the nuisance regressors of `models` by kind, with the range of their counts over scans."""
    prefixes_by_kind = {
        "motion regressors": ("trans_", "rot_"),
        "tissue signals (white matter and CSF)": ("white_matter", "csf"),
        "aCompCor components": ("a_comp_cor",),
        "global signal regressor": ("global_signal",),
    }
    counts = {
        kind: [sum(name.startswith(prefixes) for name in model["regressors"]) for model in models]
        for kind, prefixes in prefixes_by_kind.items()
    }
    return [f"{format_range(kind_counts)} {kind}" for kind, kind_counts in counts.items() if any(kind_counts)]


def _describe_software(report_data: ReportData) -> Iterator[Sentence]:
    versions = dict(report_data.versions)
    boldgraph_version, python_version = versions.pop("boldgraph"), versions.pop("python")
    preset = f" and the preset {report_data.config['preset']}" if report_data.config["preset"] else ""
    yield make_sentence(
        f"All steps ran in boldgraph {boldgraph_version}, a Snakemake workflow, "
        f"with seed {report_data.config['seed']}{preset}",
        "molder2021",
    )
    libraries = format_list((f"{name} {version}" for name, version in versions.items()), None)
    yield make_sentence(f"It used Python {python_version} with {libraries}")
    if "nipype" in versions:
        yield make_sentence(
            "Preprocessing ran through Nipype interfaces, in boldgraph's own implementation",
            "gorgolewski2011",
        )
