"""Format cited sentences as Markdown, as BibTeX and as the page's numbered references."""

import re
from dataclasses import dataclass
from functools import cache

import bibtexparser
from bibtexparser.middlewares import LatexDecodingMiddleware, SeparateCoAuthors
from bibtexparser.model import Entry

from boldgraph.report.rendering import TEMPLATE_DIRECTORY


@dataclass(frozen=True)
class Sentence:
    text: str  # without its full stop
    citation_keys: tuple[str, ...] = ()  # keys of templates/references.bib


type Paragraphs = dict[str, list[Sentence]]  # by title


def make_sentence(text: str, *citation_keys: str) -> Sentence:
    return Sentence(text, citation_keys)


def list_citation_keys(paragraphs: Paragraphs) -> list[str]:
    """Return the citation keys of `paragraphs`, in order of first use."""
    sentences = (sentence for paragraph in paragraphs.values() for sentence in paragraph)
    return list(dict.fromkeys(key for sentence in sentences for key in sentence.citation_keys))


def format_markdown(paragraphs: Paragraphs) -> str:
    """Format `paragraphs` as Markdown with pandoc citations, escaping Markdown syntax in the text."""

    def format_sentence(sentence: Sentence) -> str:
        text = re.sub(r"([\\`*_\[\]<>@$&~^])", r"\\\1", " ".join(sentence.text.split()))
        citation_keys = "; ".join(f"@{key}" for key in sentence.citation_keys)
        return f"{text} [{citation_keys}]." if citation_keys else f"{text}."

    parts = [
        f"**{title}.** {' '.join(map(format_sentence, paragraph))}" for title, paragraph in paragraphs.items()
    ]
    return "\n\n".join(["---\nbibliography: references.bib\n---", "## Methods", *parts]) + "\n"


def format_bibtex(paragraphs: Paragraphs) -> str:
    """Return the BibTeX entries that `paragraphs` cite, sorted by key."""
    entries = _load_bibliography()
    return "\n".join(f"{entries[key].raw}\n" for key in sorted(list_citation_keys(paragraphs)))


def format_reference(key: str) -> str:
    """Format the entry `key` as one line of a reference list."""
    fields = {field.key: field.value for field in _load_bibliography()[key].fields}
    authors = "; ".join(fields["author"]).replace("; others", " et al.")
    venue = [fields.get("journal") or fields["booktitle"], fields.get("volume"), fields.get("pages")]
    doi = f" doi:{fields['doi']}" if "doi" in fields else ""
    return f"{authors} ({fields['year']}). {fields['title']}. {', '.join(filter(None, venue))}.{doi}"


@cache
def _load_bibliography() -> dict[str, Entry]:
    """Return the bundled entries by key. Their fields are decoded from LaTeX; `raw` is the source text."""
    middleware = [LatexDecodingMiddleware(), SeparateCoAuthors()]
    return bibtexparser.parse_file(
        str(TEMPLATE_DIRECTORY / "references.bib"), append_middleware=middleware
    ).entries_dict
