"""The trait of every input file, in its own module so that the signal interfaces import no image library."""

from typing import Any

from nipype.interfaces.base import File


class InputFile(File):
    """An existing file, made absolute because each node has its own working directory.

    Nipype's `resolve` would also follow symbolic links, which loses the file name under git-annex.
    """

    def __init__(self, **metadata: Any) -> None:
        super().__init__(exists=True, **metadata)

    def validate(self, spec: Any, name: str, value: Any, return_pathlike: bool = False) -> Any:
        path = super().validate(spec, name, value, return_pathlike=True).absolute()
        return path if return_pathlike else str(path)
