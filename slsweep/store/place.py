"""From the path or URL that a user gives to the place where the store's files lie."""

import os
import re
from pathlib import Path

from slsweep.errors import InputError
from slsweep.store.files import Place
from slsweep.store.folder import Folder

__all__ = ["Place", "Store", "is_url", "locate"]

Store = str | os.PathLike[str]


def is_url(store: Store) -> bool:
    return "://" in str(store) and not str(store).startswith("file://")


def locate(store: Store) -> Place:
    """Return the folder or the bucket that a path or a URL names."""
    if not isinstance(store, str | os.PathLike):
        raise InputError(f"give the store's path or URL, not a {type(store).__name__}")
    if re.match(r"(s3|gs|az):/(?!/)", str(store)):
        raise InputError(f"{store} is neither a path nor a URL; write two slashes, in a str, since a Path drops one")
    if not is_url(store):
        return Folder(Path(str(store).removeprefix("file://")))
    from slsweep.store.bucket import Bucket  # obstore takes a while to import

    return Bucket(str(store))
