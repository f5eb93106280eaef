"""A version is known by its manifest, wherever a platform has copied it."""

from pathlib import Path

import pytest

from tests.registry.publishing import publish
from towerline import TowerlineError
from towerline.registry import Registry, resolve_model
from towerline.storage.locations import open_storage


@pytest.mark.parametrize("place", ["artifacts", "models/versions/7/artifacts"])
def test_a_copy_of_a_version_is_opened_and_verified(root, tmp_path_factory, place):
    publish(Registry(source := tmp_path_factory.mktemp("source")), "a")
    version, copy = source / "versions/a", open_storage(f"{root}/{place}")
    for file in filter(Path.is_file, version.rglob("*")):
        copy.upload(file, file.relative_to(version).as_posix())
    assert (resolve_model(f"{root}/{place}/") / "weights").read_text() == "a"
    copy.write("serving/weights", b"z")
    with pytest.raises(TowerlineError, match="artifacts/serving/weights: wrong checksum"):
        resolve_model(f"{root}/{place}")


def test_a_stray_manifest_does_not_hide_a_roots_live_version(root):
    publish(registry := Registry(root), "a")
    registry.storage.write("manifest.json", b"[]")
    assert (resolve_model(root) / "weights").read_text() == "a"
