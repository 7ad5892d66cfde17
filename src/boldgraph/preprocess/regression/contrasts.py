"""A recursive-descent parser of contrasts such as `(face + body) / 2 - house`; no code is evaluated."""

import difflib
import math
import re
from collections import Counter, deque
from collections.abc import Iterable

from boldgraph.errors import InputError

REST = "rest"
# Trial types that mark the baseline rather than a stimulus.
BASELINE_TRIAL_TYPES = {REST, "baseline", "fixation", "fix", "off", "null", "blank", "iti", "isi"}
MAX_EXPRESSION_LENGTH = 2000
MAX_NESTING_DEPTH = 20

NUMBER_PATTERN = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"

# Weights by trial type; the key None holds the constant term.
type LinearTerms = dict[str | None, float]


def make_default_contrast(trial_types: Iterable[str]) -> dict[str, float]:
    """Return the weights of the mean of all stimuli minus the mean of any baseline trial types."""
    names = sorted(set(trial_types))
    baselines = [name for name in names if name.casefold() in BASELINE_TRIAL_TYPES]
    stimuli = [name for name in names if name not in baselines]
    if not stimuli:
        raise InputError("The events hold no stimulus. Name the trial types to compare in glm.contrast.")
    return {name: 1 / len(stimuli) for name in stimuli} | {name: -1 / len(baselines) for name in baselines}


def parse_contrast(expression: str, trial_types: Iterable[str]) -> dict[str, float]:
    """Return the weight of each trial type in the linear `expression`.

    Trial types are spelled as in the events, including spaces and hyphens. The longest match wins, and quotes
    delimit a name explicitly. `rest` is the implicit baseline unless it is one of `trial_types`. `a > b`
    means `a - b`.
    """
    names = sorted(set(trial_types))
    try:
        tokens = _tokenize_expression(expression, names)
        terms = _parse_sum(tokens, depth=0)
        if tokens and tokens[0] == ">":
            tokens.popleft()
            terms = _add_terms(terms, _scale_terms(_parse_sum(tokens, depth=0), -1.0))
        if tokens:
            raise ValueError("it has a stray bracket, or two terms without an operator between them")
        if terms.pop(None, 0.0):
            raise ValueError("it adds a plain number (put a trial type that is a number in quotes)")
        weights = {name: terms[name] for name in names if terms.get(name)}
        if not weights or not all(map(math.isfinite, weights.values())):
            raise ValueError("it gives no trial type a usable weight")
    except ValueError as error:
        raise InputError(
            f"glm.contrast {expression[:100]!r} cannot be used: {error}. "
            f"Write a sum such as 'a - b' or '(a + b) / 2' of the trial types {', '.join(names)}."
        ) from None
    return weights


def _tokenize_expression(expression: str, names: list[str]) -> deque[str | LinearTerms]:
    """Split `expression` into operators (strings) and operands (`LinearTerms`)."""
    if len(expression) > MAX_EXPRESSION_LENGTH:
        raise ValueError(f"it is longer than {MAX_EXPRESSION_LENGTH} characters")
    name_pattern = "|".join(re.escape(name) for name in sorted([*names, REST], key=len, reverse=True) if name)
    pattern = re.compile(
        rf"""\s*(?:(?P<quote>["'`])(?P<quoted>.+?)(?P=quote)"""
        rf"|(?P<factor>{NUMBER_PATTERN})(?=\s*(?:\*|/\s*\d))"
        rf"|(?P<name>{name_pattern})(?![\w.])"
        rf"|(?P<number>{NUMBER_PATTERN})(?![\w.])"
        r"|(?P<operator>[-+*/()>\N{MINUS SIGN}\N{EN DASH}])"
        r"|(?P<unknown>[^-+*/()>\s][^-+*/()>]*))",
        re.IGNORECASE,
    )
    tokens: deque[str | LinearTerms] = deque()
    for match in pattern.finditer(expression):
        kind = str(match.lastgroup)
        text = match[kind].strip()
        # A trial type may be a number, but next to * or / it is a trial type only in quotes or parentheses.
        follows_product_operator = tokens and tokens[-1] in ("*", "/")
        if kind == "operator":
            tokens.append(text if text.isascii() else "-")
        elif kind in ("factor", "number") or (
            kind == "name" and follows_product_operator and re.fullmatch(NUMBER_PATTERN, text)
        ):
            tokens.append({None: float(text)})
        else:
            tokens.append({_resolve_trial_type(text, names): 1.0})
    return tokens


def _resolve_trial_type(text: str, names: list[str]) -> str:
    """Match `text` to one of `names`, ignoring case if that is unambiguous."""
    if text in names:
        return text
    spelling_counts = Counter(name.casefold() for name in names)
    if spelling_counts[text.casefold()] == 1:
        return next(name for name in names if name.casefold() == text.casefold())
    if text.casefold() == REST and not spelling_counts[REST]:
        return REST
    suggestions = difflib.get_close_matches(text, names, n=1)
    raise ValueError(
        f"no event has the trial type {text!r}" + (f" (is it {suggestions[0]!r}?)" if suggestions else "")
    )


def _parse_sum(tokens: deque[str | LinearTerms], depth: int) -> LinearTerms:
    total = _parse_product(tokens, depth)
    while tokens and tokens[0] in ("+", "-"):
        total = _add_terms(total, _parse_product(tokens, depth))
    return total


def _parse_product(tokens: deque[str | LinearTerms], depth: int) -> LinearTerms:
    terms = _parse_operand(tokens, depth)
    while tokens and tokens[0] in ("*", "/"):
        is_division, operand = tokens.popleft() == "/", _parse_operand(tokens, depth)
        if not is_division and set(terms) == {None}:
            terms, operand = operand, terms
        if set(operand) != {None}:
            raise ValueError("it multiplies or divides by a trial type")
        if is_division and not operand[None]:
            raise ValueError("it divides by zero")
        terms = _scale_terms(terms, 1 / operand[None] if is_division else operand[None])
    return terms


def _parse_operand(tokens: deque[str | LinearTerms], depth: int) -> LinearTerms:
    if depth > MAX_NESTING_DEPTH:
        raise ValueError(f"it nests more than {MAX_NESTING_DEPTH} levels deep")
    token = tokens.popleft() if tokens else None
    if isinstance(token, dict):
        return token
    if token in ("+", "-"):
        return _scale_terms(_parse_operand(tokens, depth + 1), -1.0 if token == "-" else 1.0)
    if token != "(":
        raise ValueError("an operator lacks its term")
    terms = _parse_sum(tokens, depth + 1)
    if not tokens or tokens.popleft() != ")":
        raise ValueError("a bracket is not closed")
    return terms


def _add_terms(first: LinearTerms, second: LinearTerms) -> LinearTerms:
    return {name: first.get(name, 0.0) + second.get(name, 0.0) for name in first | second}


def _scale_terms(terms: LinearTerms, factor: float) -> LinearTerms:
    return {name: weight * factor for name, weight in terms.items()}
