"""Report bad input from inside Snakemake as the command line does."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from boldgraph.errors import InputError

ERROR_PREFIX = "Error: "


@contextmanager
def exit_on_input_error() -> Iterator[None]:
    """Print an InputError and exit with status 2. Snakemake would print a traceback and exit with 1."""
    try:
        yield
    except InputError as error:
        print(f"{ERROR_PREFIX}{error}", file=sys.stderr, flush=True)
        os._exit(2)
