"""Searching every file under a root, decoded."""

import io

import numpy as np
import pyarrow.parquet as pq

from towerline.storage import open_storage


def contents(root):
    storage = open_storage(root)
    return {key: storage.read(key).content for key in storage.keys("")}


def traces(root, *words):
    """The keys of the files whose name, bytes or decoded cells hold any of `words`."""
    found = set()
    for key, content in contents(root).items():
        text = key + content.decode(errors="replace")
        if content.startswith(b"PAR1"):
            text += repr(pq.read_table(io.BytesIO(content)).to_pydict())
        if key.endswith(".npz"):
            text += repr([a.tolist() for a in np.load(io.BytesIO(content)).values() if a.ndim == 0])
        if any(word in text for word in words):
            found.add(key)
    return found


def copy_root(source, target):
    storage = open_storage(target)
    for key, content in contents(source).items():
        storage.write(key, content)
    return target
