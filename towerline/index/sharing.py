"""Reading item vectors so that several processes hold one copy of them in memory."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import faiss
import numpy as np
from filelock import FileLock

_SHARED_FOLDER: ContextVar[Path | None] = ContextVar("shared_folder", default=None)


@contextmanager
def sharing_vectors(folder: Path | None) -> Iterator[None]:
    """An index that is loaded in here maps its vectors from `folder`, which is for one model."""
    with _SHARED_FOLDER.set(folder):
        yield


def read_flat(file: Path) -> Any:
    """A flat index: in this process's own memory, or mapped from the shared folder.

    FAISS's header leaves the vectors unaligned, so NumPy would copy a mapping of `file` itself for
    each search. What is mapped is a copy, shifted by a few bytes.
    """
    if (folder := _SHARED_FOLDER.get()) is None:
        return faiss.read_index(str(file))
    status = file.stat()
    shift = -status.st_size % np.float32().itemsize  # The vectors end the file.
    shifted = folder / f"{status.st_mtime_ns}.shifted"  # A saved model can be replaced.
    with FileLock(shifted.with_suffix(".lock")):
        if not shifted.exists():
            draft = shifted.with_suffix(".draft")
            with file.open("rb") as source, draft.open("wb") as target:
                target.write(bytes(shift))
                shutil.copyfileobj(source, target)
            draft.rename(shifted)
    mapped = np.memmap(shifted, np.uint8, "r", offset=shift)
    reader = faiss.ZeroCopyIOReader(faiss.swig_ptr(mapped), len(mapped))  # type: ignore[attr-defined]
    flat: Any = faiss.read_index(reader)
    flat.referenced_objects = [mapped]
    return flat
