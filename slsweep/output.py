"""Writing a figure, report or export to the file that a user named."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from slsweep.errors import InputError

File = str | os.PathLike[str]


def checked(file: File, suffixes: Sequence[str]) -> Path:
    """Return the path of a file to write, or raise InputError unless it is local and has one of the `suffixes`."""
    if "://" in str(file):
        raise InputError(f"cannot write {file}: give the path of a local file")
    path = Path(os.path.expanduser(file))
    if path.suffix.lower() not in suffixes:
        raise InputError(f"cannot tell the format of {path}: end its name with {' or '.join(suffixes)}")
    return path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which takes the place of `path` only once it is whole. Links and permissions stay."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{path.stem}.{os.getpid()}{path.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()
        if target.is_file():
            shutil.copymode(target, draft)  # so a file that is protected from writing is not replaced
        yield draft
        draft.replace(target)
    except (IsADirectoryError, NotADirectoryError, FileExistsError, FileNotFoundError, PermissionError) as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    finally:
        with suppress(OSError):
            draft.unlink()
