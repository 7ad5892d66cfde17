"""Parse a design formula: variable names joined by `+`, `*` and `:`. It is never evaluated as code."""

import re
from collections.abc import Iterable
from itertools import chain, combinations

from boldgraph.errors import InputError

MAX_VARIABLE_COUNT = 8
MAX_INTERACTION_ORDER = 4

type TermVariables = tuple[str, ...]

_NAME = re.compile(r"\w(?:[\w. -]*\w)?")


def parse_formula(formula: str) -> list[TermVariables]:
    """Return the terms of `formula`, lowest order first: `a * b` gives (a,), (b,) and (a, b)."""
    summands = [
        [[name.strip() for name in factor.split(":")] for factor in summand.split("*")]
        for summand in formula.split("+")
    ]
    names = list(dict.fromkeys(name for summand in summands for factor in summand for name in factor))
    for name in names:
        if not _NAME.fullmatch(name):
            raise InputError(
                f"design.formula={formula!r} has {repr(name) if name else 'nothing'} where a column name "
                "is expected. Use only names, +, * and :, as in `group * ses + age`."
            )
    if len(names) > MAX_VARIABLE_COUNT:
        raise InputError(
            f"design.formula has {len(names)} variables; the limit is {MAX_VARIABLE_COUNT}. "
            "Move the variables that need no test to design.covariates."
        )
    terms: list[TermVariables] = []
    for summand in summands:
        if len(set(chain(*summand))) > MAX_INTERACTION_ORDER:
            raise InputError(
                f"design.formula={formula!r} crosses more than {MAX_INTERACTION_ORDER} variables. "
                "Join some of them with + instead."
            )
        for factors in _list_subsets(tuple(dict.fromkeys(map(frozenset, summand)))):
            if factors:
                terms.append(tuple(sorted(set(chain(*factors)), key=names.index)))
    return sorted(dict.fromkeys(terms), key=len)


def list_formula_variables(formula: str) -> list[str]:
    return list(dict.fromkeys(name for term in parse_formula(formula) for name in term))


def add_marginal_terms(terms: Iterable[TermVariables]) -> list[TermVariables]:
    """Return `terms` with every lower-order term that they contain, starting with the intercept `()`."""
    return sorted(dict.fromkeys(subset for term in terms for subset in _list_subsets(term)), key=len)


def _list_subsets[T](items: tuple[T, ...]) -> list[tuple[T, ...]]:
    return [subset for size in range(len(items) + 1) for subset in combinations(items, size)]
