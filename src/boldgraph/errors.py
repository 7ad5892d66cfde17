"""Exceptions for invalid input, which are reported without a traceback."""


class InputError(ValueError):
    """Invalid input or configuration. The message names the file and the remedy; the exit status is 2."""


class ScanError(InputError):
    """Unusable data in one scan. The scan is excluded with this message, and the run continues."""
