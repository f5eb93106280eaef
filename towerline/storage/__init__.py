"""Bytes at a local path or a bucket URI."""

from towerline.storage.base import Storage
from towerline.storage.locations import fetch_input, is_remote, open_storage

__all__ = ["Storage", "fetch_input", "is_remote", "open_storage"]
