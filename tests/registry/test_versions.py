import errno
import itertools
import json
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.registry import publishing
from tests.registry.publishing import move, publish, served
from towerline.errors import TowerlineError
from towerline.registry import Registry, resolve_model


def test_publish_promote_and_roll_back(root):
    registry = Registry(root)
    assert registry.live() is None
    assert publish(registry, "a", day=1)
    assert publish(registry, "b", day=2)
    assert served(registry) == "b"
    assert [version.id for version in registry.versions()] == ["a", "b"]

    assert registry.rollback() == served(registry) == "a"
    with pytest.raises(TowerlineError, match="no earlier version"):
        registry.rollback()
    registry.promote("b")
    assert (resolve_model(root) / "weights").read_text() == "b"
    assert (resolve_model(f"{root}/versions/a/") / "weights").read_text() == "a"
    with pytest.raises(TowerlineError, match="has no version 'c'"):
        registry.promote("c")


@given(st.lists(st.sampled_from(["a", "b", "c", "back"]), max_size=8))
def test_rollbacks_retrace_promotions(tmp_path_factory, moves):
    registry, trail = Registry(tmp_path_factory.mktemp("root")), list("abc")
    for name in trail:
        publish(registry, name)
    for to in moves:
        move(registry, trail, to)
        assert registry.live_id() == trail[-1]


def test_a_slow_run_does_not_replace_a_model_of_later_data(root):
    registry = Registry(root)
    publish(registry, "tuesday", day=2)
    assert not publish(registry, "monday", day=1)
    assert served(registry) == "tuesday"
    assert len(registry.versions()) == 2


def test_a_version_never_changes(tmp_path):
    registry = Registry(tmp_path)
    publish(registry, "a", day=1)
    first = registry.version("a")
    assert publish(registry, "a", day=1)
    with pytest.raises(TowerlineError, match="versions never change"):
        publish(registry, "a", day=2)
    assert registry.version("a") == first


def test_a_derived_version_goes_live_only_in_place_of_its_parent(root, tmp_path):
    registry = Registry(root)
    publish(registry, "a", day=1)
    publish(registry, "b", day=2)
    (tmp_path / "more").mkdir()
    (tmp_path / "more" / "weights").write_text("more")

    registry.derive("a", tmp_path / "more", "added items")
    assert served(registry) == "b"
    child = registry.derive("b", tmp_path / "more", "added items")
    assert served(registry) == "more"
    assert (registry.fetch(child.id, "evaluated") / "weights").read_text() == "b"
    assert child.lineage.derived_from == "b"


@pytest.mark.parametrize("damage", ["changed", "missing"])
def test_a_damaged_version_is_neither_read_nor_made_live(root, damage):
    registry = Registry(root)
    publish(registry, "a", day=1)
    publish(registry, "b", day=2)
    registry.storage.delete("versions/a/serving/weights")
    if damage == "changed":
        registry.storage.write("versions/a/serving/weights", b"z")

    for use in (lambda: registry.fetch("a"), lambda: registry.promote("a"), registry.rollback):
        with pytest.raises(TowerlineError, match=r"a/serving/weights: .*damaged"):
            use()
    assert served(registry) == "b"


@pytest.mark.parametrize("name", ["live.json", "versions/a/manifest.json"])
def test_a_newer_format_and_a_broken_document_are_refused(tmp_path, name):
    publish(Registry(tmp_path), "a")
    file = tmp_path / name
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format": 99}))
    with pytest.raises(TowerlineError, match=r"has format 99.*upgrade"):
        Registry(tmp_path).live()
    file.write_text('{"format": 1, "vers')
    with pytest.raises(TowerlineError, match=f"{name}: is damaged"):
        Registry(tmp_path).live()


def test_a_version_copied_out_of_its_root_is_still_checked(tmp_path):
    publish(Registry(tmp_path / "root"), "a")
    copy = shutil.copytree(tmp_path / "root/versions/a", tmp_path / "copy")
    assert resolve_model(copy) == copy / "serving"
    (copy / "serving/weights").write_text("z")
    with pytest.raises(TowerlineError, match="wrong checksum"):
        resolve_model(copy)


def test_a_root_without_a_live_model_says_so(root):
    Registry(root).write_run("failed", "record.json", b"{}")
    with pytest.raises(TowerlineError, match="has no live model"):
        resolve_model(root)


def test_a_full_disk_harms_nothing_that_was_published(tmp_path, monkeypatch):
    registry = Registry(tmp_path)
    publish(registry, "a", day=1)

    def fill_up(source, target):
        target.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shutil, "copyfile", fill_up)
    with pytest.raises(OSError, match="No space left"):
        publish(registry, "b", day=2)
    assert served(registry) == "a"
    assert [version.id for version in registry.versions()] == ["a"]
    assert list(registry.storage.keys("versions/b/")) == []


def test_kill_9_at_each_stage_of_publishing_leaves_a_whole_live_version(root):
    registry, live, outcomes = Registry(root), "first", set()
    publish(registry, live)
    command = [sys.executable, publishing.__file__, root]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as ask:
        for stage in itertools.count():
            name = f"v{stage}"
            print(name, stage + 1, stage, file=ask.stdin, flush=True)
            status = int(ask.stdout.readline())
            if status == 0:
                break
            assert status == -signal.SIGKILL
            assert served(registry) in (live, name)
            listed = registry.versions()[-1].id == name
            if listed:
                registry.fetch(name)
            outcomes.add((listed, registry.live_id() == name))
            # The platform's retry of the step.
            assert publish(registry, name, day=stage + 1)
            live = served(registry)
            assert live == name

    assert outcomes == {(False, False), (True, False), (True, True)}
    assert len(registry.versions()) == stage + 2


@pytest.mark.parametrize("first_ever", [True, False])
def test_two_publishers_at_once_lose_no_version(root, first_ever):
    earlier = [] if first_ever else ["first"]
    for name in earlier:
        publish(Registry(root), name)
    both_have_read, first_has_written = threading.Barrier(2, timeout=30), threading.Event()

    def race(name, registry):
        swap = registry.storage.compare_and_swap

        def swap_on_a_stale_read(*arguments):
            registry.storage.compare_and_swap = swap
            both_have_read.wait()
            assert name == "a" or first_has_written.wait(30)
            written = swap(*arguments)
            first_has_written.set()
            return written

        registry.storage.compare_and_swap = swap_on_a_stale_read
        return publish(registry, name, day=1)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(race, "ab", [Registry(root), Registry(root)])) == [True, True]

    registry = Registry(root)
    assert served(registry) == "b"
    assert [registry.rollback() for _ in ["a", *earlier]] == ["a", *earlier]


def test_many_publishers_leave_the_freshest_live(tmp_path):
    with ThreadPoolExecutor(12) as pool:
        list(pool.map(lambda day: publish(Registry(tmp_path), f"v{day}", day), range(12)))
    assert served(Registry(tmp_path)) == "v11"
    assert len(Registry(tmp_path).versions()) == 12


def test_a_rollback_whose_answer_is_lost_goes_back_only_once(gcs):
    registry = Registry("gs://shop/root")
    for day, name in enumerate("abc"):
        publish(registry, name, day)
    gcs.lost_answers = 1
    assert registry.rollback() == served(registry) == "b"
    assert gcs.lost_answers == 0
