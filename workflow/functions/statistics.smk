# Input and cost functions of statistics.smk.

from math import prod

from boldgraph.stats.formula import parse_formula

TYPICAL_COVARIATE_COLUMNS = 6


def get_tested_data(wildcards):
    cohort = rules.cohort.output
    if HAS_MATRICES:
        return {"matrices": cohort.matrices}
    return {"series": cohort.series} if HAS_SERIES else {"betas": cohort.scan_betas}


def list_term_sizes():
    """Return each term's degrees of freedom, and roughly its number of pairwise and simple effects."""
    sizes = []
    for term in parse_formula(study.design.formula):
        counts = [max(len(study.design.factors[name].levels), 2) for name in term]
        follow_up_count = 0 if counts == [2] else prod(counts) * (min(counts) - 1)
        sizes.append((prod(count - 1 for count in counts), follow_up_count))
    return sizes


def count_tested_values():
    """Return the values of one scan: two static and two dynamic measures of each edge, or the betas."""
    region_count = get_dimensions().region_count
    return region_count**2 * min(settings.windows.count, 2) if HAS_SERIES else region_count


def estimate_statistics_seconds(wildcards):
    sizes = list_term_sizes()
    column_count = TYPICAL_COVARIATE_COLUMNS + sum(freedom for freedom, _ in sizes)
    product_size = get_dimensions().subject_count * column_count
    # For one value in one resample: its region's statistics, and the matrix product.
    nanoseconds = sum(
        15 * (1 + follow_up_count) + 0.06 * product_size * (freedom + follow_up_count / 4)
        for freedom, follow_up_count in sizes
    )
    resampling = 2e-9 * nanoseconds * count_tested_values() * settings.statistics.resamples  # unadjusted too
    return 2 + resampling + get_dimensions().series_megabytes / 5


def estimate_statistics_memory(wildcards):
    dimensions = get_dimensions()
    measures = 8e-6 * dimensions.scan_count * count_tested_values()  # as float32, with their residuals
    region_scores = 150e-6 * settings.statistics.resamples * dimensions.region_count
    hypothesis_count = sum(1 + follow_up_count for _, follow_up_count in list_term_sizes())
    tables = 500e-6 * hypothesis_count * count_tested_values()  # an edge's row takes 2 kB as text
    return 700 + dimensions.series_megabytes + measures + region_scores + tables
