import pytest

from tests.erasure.traces import copy_root
from tests.registry.publishing import publish, served
from towerline.registry import Registry, resolve_model
from towerline.registry.revisions import drop_old_revisions, rewrite


def appending(text):
    def edit(source, target):
        (target / "serving").mkdir()
        (target / "serving/weights").write_text((source / "serving/weights").read_text() + text)

    return edit


def rewrite_and_clean(root, text):
    rewrite(registry := Registry(root), "a", appending(text))
    drop_old_revisions(registry, registry.version("a"))


def once_before(storage, method, action):
    """Run `action` just before the next call of a method of `storage`."""
    original, pending = getattr(storage, method), [action]

    def interrupted(*arguments):
        while pending:
            pending.pop()()
        return original(*arguments)

    setattr(storage, method, interrupted)


@pytest.mark.parametrize("moment", ["upload", "compare_and_swap"])
def test_two_rewrites_at_once_lose_neither_change(root, moment):
    publish(registry := Registry(root), "a")
    once_before(registry.storage, moment, lambda: rewrite_and_clean(root, "1"))
    rewrite(registry, "a", appending("2"))
    drop_old_revisions(registry, registry.version("a"))

    assert (served(registry), registry.revision("a")) == ("a12", 2)
    assert (registry.fetch("a", "evaluated") / "weights").read_text() == "a"
    assert len(list(registry.storage.keys("versions/"))) == 3


def test_a_download_that_a_rewrite_overtakes_starts_again(gcs):
    publish(registry := Registry(root := "gs://shop/root"), "a")
    once_before(registry.storage, "download", lambda: rewrite_and_clean(root, "1"))
    assert served(registry) == "a1"


def test_a_rewrite_whose_answer_is_lost_keeps_its_files(gcs):
    publish(registry := Registry("gs://shop/root"), "a")
    once_before(registry.storage, "compare_and_swap", lambda: setattr(gcs, "lost_answers", 1))
    rewrite(registry, "a", appending("1"))
    assert (served(registry), gcs.lost_answers) == ("a1", 0)


def test_a_rewrite_does_not_bring_a_pruned_version_back(root):
    publish(registry := Registry(root), "a")
    once_before(registry.storage, "compare_and_swap", lambda: Registry(root).delete("a"))
    rewrite(registry, "a", appending("1"))
    assert list(registry.storage.keys("versions/")) == []


def test_a_rewritten_version_can_be_copied_out_of_its_root(root, tmp_path):
    publish(Registry(tmp_path / "source"), "a")
    rewrite_and_clean(tmp_path / "source", "1")
    copy_root(tmp_path / "source/versions/a", root)
    assert (resolve_model(root) / "weights").read_text() == "a1"
