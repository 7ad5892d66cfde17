"""SPM's normalised images, `w*.nii`, found through the `rp_*.txt` beside them."""

import re
from collections import Counter, defaultdict
from dataclasses import replace

from boldgraph.common.formatting import format_list
from boldgraph.common.text import count_common_prefix
from boldgraph.io.nifti_header import IMAGE_FORMATS, read_header
from boldgraph.study.layouts.raw_study import build_derivative_scan, find_raw_study
from boldgraph.study.layouts.runs import LayoutContext, LayoutMatch, sort_naturally
from boldgraph.study.layouts.tree import BidsFile, parse_file_name

MAX_SEARCH_DEPTH = 4
RESERVED_DIRECTORIES = ("derivatives", "sourcedata", "code")

# Smoothed or not, normalised, then any of slice-timed, resliced and unwarped.
_PREFIX = re.compile(r"(s\d*)?w[aru]{0,3}")


def find_spm(context: LayoutContext) -> LayoutMatch | None:
    tree = context.tree
    top_directories = [
        directory for directory in tree.list_directories() if directory.lower() not in RESERVED_DIRECTORIES
    ]
    runs = [
        run
        for directory in [
            "",
            *(
                subdirectory
                for top_directory in top_directories
                for subdirectory in tree.walk_directories(top_directory, MAX_SEARCH_DEPTH - 1)
            ),
        ]
        for run in _find_runs(context, directory)
    ]
    if not runs:
        return None
    runs_by_file = dict(zip(((f[0].directory, f[0].name) for _, f in runs), runs, strict=True))
    scans, raw_tree = [], find_raw_study(tree)
    for first in context.select_files(_assign_entities(context, runs)):
        motion, files = runs_by_file[first.directory, first.name]
        sidecar, confounds = tree.get_metadata(first, "bold"), tree.require_file(motion)
        scans.append(build_derivative_scan(context, raw_tree, [first, *files[1:]], sidecar, confounds))
    return LayoutMatch("preprocessed", "SPM", scans)


def _find_runs(context: LayoutContext, directory: str) -> list[tuple[BidsFile, list[BidsFile]]]:
    """Return each motion table in `directory` with its normalised images."""
    files = context.tree.list_files(directory)
    tables = {
        file.stem[3:]: file for file in files if file.stem.startswith("rp_") and file.extension == ".txt"
    }
    if not tables:
        return []
    # A table is named after its run's first image. The other volumes differ in their digits only.
    images: dict[str, dict[str, list[BidsFile]]] = defaultdict(lambda: defaultdict(list))
    bases_by_pattern = defaultdict(list)
    for base in tables:
        bases_by_pattern[_mask_digits(base)].append(base)
    for file in files:
        if file.extension in IMAGE_FORMATS and (prefix := _PREFIX.match(file.stem)):
            for end in range(file.stem.index("w") + 1, prefix.end() + 1):
                unprefixed_stem = file.stem[end:]
                if (
                    bases := [unprefixed_stem]
                    if unprefixed_stem in tables
                    else bases_by_pattern.get(_mask_digits(unprefixed_stem))
                ):
                    base = max(
                        bases,
                        key=lambda base: (
                            count_common_prefix(base, unprefixed_stem),
                            base <= unprefixed_stem,
                        ),
                    )
                    images[base][file.stem[:end]].append(file)
                    break
    runs = [(tables[base], _choose_version(context, base, versions)) for base, versions in images.items()]
    return [(table, files) for table, files in runs if files]


def _mask_digits(name: str) -> str:
    return re.sub(r"\d+", "0", name)


def _choose_version(context: LayoutContext, base: str, versions: dict[str, list[BidsFile]]) -> list[BidsFile]:
    """Return the images of run `base` from `versions` (by prefix), preferring unsmoothed ones."""
    prefixes = [prefix for prefix in versions if prefix.startswith("w")] or list(versions)
    files = sort_naturally(versions[prefixes[0]])
    path = context.tree.get_path(files[0])
    if len(prefixes) > 1:
        message = f"the run exists with the prefixes {format_list(prefixes)}. Keep one version."
        context.diagnostics.add_problem(message, path)
    if prefixes[0].startswith("s") and context.config.smoothing.fwhm:
        context.diagnostics.add_problem(
            "smoothed already. Set smoothing.fwhm to 0, or add the unsmoothed w*.nii.", path
        )
    header = read_header(path) if len(files) > 1 or files[0].stem != prefixes[0] + base else None
    if header and header.volumes > 1:  # 4D runs with similar names; only one has this table
        return [file for file in files if file.stem == prefixes[0] + base]
    return files


def _assign_entities(context: LayoutContext, runs: list[tuple[BidsFile, list[BidsFile]]]) -> list[BidsFile]:
    """Return each run's first file with entities from its BIDS name, or else from its directories."""
    name_entities = [
        parse_file_name(f"{re.sub(r'^rp_[aru]*(?=sub-)', '', table.stem)}.txt").entities for table, _ in runs
    ]
    directories = [table.directory.split("/") for table, _ in runs]
    # The subjects' directories are the level that has the table's ids; without those, the top level.
    levels = [
        [
            parts[level] if level < len(parts) and parts[level] else table.stem[3:]
            for parts, (table, _) in zip(directories, runs, strict=True)
        ]
        for level in range(max(map(len, directories)) + 1)
    ]
    stems = max(levels, key=lambda level: context.count_table_matches(context.extract_ids(level).values()))
    labels = context.extract_ids(stems)
    run_counts, run_numbers = Counter(stems), Counter[str]()
    first_files = []
    for entities, stem, (_, files) in zip(name_entities, stems, runs, strict=True):
        run_numbers[stem] += 1
        if "sub" not in entities:
            entities = {"sub": labels[stem]} | (
                {"run": str(run_numbers[stem])} if run_counts[stem] > 1 else {}
            )
        first_files.append(replace(files[0], entities=entities))
    return first_files
