"""Describe the excluded subjects and scans."""

from boldgraph.common.formatting import format_count, format_list, format_sentence
from boldgraph.report.results import StageResults


def describe_exclusions(cohort: StageResults, limit: int = 8) -> list[str]:
    """Return one sentence per exclusion reason: subjects first, then scans of included subjects.

    With more than `limit` reasons, the last sentence counts the exclusions that are not listed.
    """
    participants, scans = cohort["participants"], cohort["scans"]
    excluded_subjects = participants[~participants["included"].astype(bool)]
    excluded_scans = scans[
        ~scans["included"].astype(bool) & ~scans["participant_id"].isin(excluded_subjects["participant_id"])
    ]
    by_reason = [
        (list(rows[column]), noun, reason)
        for table, column, noun in (
            (excluded_subjects, "participant_id", "subject"),
            (excluded_scans, "scan", "scan"),
        )
        for reason, rows in table.groupby("reason", sort=False)
    ]
    listed = by_reason if len(by_reason) <= limit else by_reason[: limit - 1]
    sentences = [
        format_sentence(f"{format_list(ids, 5)} {'was' if len(ids) == 1 else 'were'} excluded. {reason}")
        for ids, _, reason in listed
    ]
    unlisted_counts = {
        noun: sum(len(ids) for ids, kind, _ in by_reason[len(listed) :] if kind == noun)
        for noun in ("subject", "scan")
    }
    if unlisted := [format_count(count, f"more {noun}") for noun, count in unlisted_counts.items() if count]:
        sentences.append(
            f"{format_list(unlisted)} were excluded; participants.tsv and scans.tsv have the reasons."
        )
    return sentences
