from towerline.registry import Lineage, Registry
from towerline.registry.growth import growth_note


def test_an_empty_root_gives_no_figure(root):
    assert "cannot be estimated" in growth_note(Registry(root), 365, None)
    assert "will keep 14" in growth_note(Registry(root), 365, 14)


def test_growth_follows_from_the_live_version(root, tmp_path):
    registry = Registry(root)
    parts = {"serving": tmp_path / "model", "record.json": tmp_path / "record"}
    parts["serving"].write_bytes(bytes(990_000))
    parts["record.json"].write_bytes(bytes(10_000))
    lineage = Lineage(run="a", started="2030-01-01T00:00Z", code_version="1", data_fingerprint="a")
    registry.publish("a", parts, lineage)

    assert "grows by up to 368.6 MB a year. None" in growth_note(registry, 365, None)
    registry.storage.write("lists/a/part.csv", b"")
    bounded = growth_note(registry, 365, 14)
    assert "take about 14.0 MB, not counting bulk lists" in bounded
    assert "3.6 MB a year" in bounded
