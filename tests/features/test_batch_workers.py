import os
import signal
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import planted
from towerline.features import FeatureRows, Histories
from towerline.features.batching import transport, workers
from towerline.features.batching.batches import BatchLayout, Events, TrainingBatches
from towerline.features.batching.flat import FlatBatch
from towerline.features.batching.workers import BatchWorkers
from towerline.model import devices
from towerline.model.training import step
from towerline.model.training.procedures import batches_for

ENDLESS = range(10**9)
needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def made(rows=3, length=7, negative_count=11):
    rng = np.random.default_rng(0)

    def features(count):
        offsets = np.append(0, rng.integers(3, size=count).cumsum())
        tokens = rng.integers(9, size=offsets[-1], dtype=np.int32)
        floats = rng.random(offsets[-1], np.float32), rng.random((count, 2), np.float32)
        return FeatureRows(offsets, tokens, *floats)

    items = [rng.integers(40, size=size) for size in rng.integers(12, size=20)]
    histories = Histories.from_lists(items, [np.sort(rng.integers(9, size=len(i))) for i in items])
    count = len(histories.items)
    events = Events(
        histories, features(count), features(20), features(40), "time", rng.random(count) < 0.5
    )
    return TrainingBatches(events, BatchLayout(rows, length, negative_count, exclude_seen=True))


def assert_same(found, expected):
    tf.nest.assert_same_structure(found, expected)
    for pair in zip(tf.nest.flatten(found), tf.nest.flatten(expected), strict=True):
        np.testing.assert_array_equal(*map(np.asarray, pair), strict=True)


def workers_of(parent):
    listed = Path(f"/proc/{parent}/task").glob("*/children")
    children = [int(child) for file in listed for child in file.read_text().split()]
    return [pid for pid in children if "worker_main" in Path(f"/proc/{pid}/cmdline").read_text()]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] not in "ZX"
    except OSError:
        return False


@pytest.fixture
def built_here(monkeypatch):
    """The numbers of the batches that this process builds."""
    numbers, build = [], TrainingBatches.__getitem__
    monkeypatch.setattr(
        TrainingBatches, "__getitem__", lambda self, n: numbers.append(n) or build(self, n)
    )
    return numbers


@pytest.mark.parametrize(
    ("numbers", "count"),
    [(range(20), 1), (range(9, 50, 2), 3)],
    ids=["from the start", "resumed, on the second of two nodes"],
)
def test_workers_give_the_same_batches_across_epochs(numbers, count, built_here):
    batches = made()
    assert numbers[-1] - numbers[0] > 2 * batches.per_epoch
    with BatchWorkers(batches, numbers, count) as built:
        found = [built[number] for number in numbers]
    assert built_here == [numbers[0]]
    assert_same(found, [made()[number] for number in numbers])


@needs_proc
def test_a_batch_out_of_turn_or_of_a_dead_worker_is_built_by_the_caller(built_here, caplog):
    with BatchWorkers(made(), ENDLESS, 1) as built:
        found = [built[number] for number in (1, 5, 1, 2)]
        assert built_here == [5, 1]
        (worker,) = workers_of(os.getpid())
        os.kill(worker, signal.SIGKILL)
        while not caplog.records:
            found.append(built[len(found) - 1])
    assert "one thread builds the batches instead" in caplog.text
    batches = made()
    assert_same(found, [batches[n] for n in (1, 5, 1, *range(2, len(found) - 1))])


def test_without_scratch_space_the_caller_builds_the_batches(monkeypatch, tmp_path, caplog):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with BatchWorkers(made(), ENDLESS, 2) as built:
        assert_same(built[1], made()[1])
    assert "No such file or directory" in caplog.text


@needs_proc
def test_workers_need_no_main_guard_load_no_tensorflow_and_end_with_a_killed_parent(tmp_path):
    with (tmp_path / "batches").open("wb") as file:
        transport.share(made(), file)
    (script := tmp_path / "script.py").write_text(
        "import sys\n"
        "from towerline.features.batching import transport, workers\n"
        "batches = transport.open_shared(int(sys.argv[1]))\n"
        "with workers.BatchWorkers(batches, range(10**9), 2) as built:\n"
        "    built[1], built[2], print('running', flush=True), input()\n"
    )
    with (
        (tmp_path / "batches").open("rb") as file,
        subprocess.Popen(
            [sys.executable, script, str(file.fileno())],
            pass_fds=[file.fileno()],
            **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
        ) as parent,
    ):
        assert parent.stdout.readline() == b"running\n"
        started = workers_of(parent.pid)
        assert len(started) == 2
        for pid in started:
            assert "tensorflow" not in Path(f"/proc/{pid}/maps").read_text()
        parent.kill()
        assert parent.communicate(timeout=60) == (b"", b"")
    deadline = time.monotonic() + 60
    while any(map(is_running, started)):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_shared_arrays_are_mapped_and_not_copied():
    with tempfile.TemporaryFile() as file:
        transport.share([np.zeros(3, np.int8), np.zeros(0), np.zeros(5, np.int64)], file)
        *_, array = transport.open_shared(file.fileno())
        os.pwrite(file.fileno(), b"\1" * 8, 64)
        assert array.flags.aligned
        assert (array != 0).tolist() == [True, False, False, False, False]


@settings(max_examples=8)
@given(st.integers(1, 4), st.integers(1, 9), st.integers(1, 33))
def test_a_flat_batch_comes_apart_into_the_same_arrays(rows, length, negative_count):
    batch = made(rows, length, negative_count)[0]
    leaves, words = flat = FlatBatch.of(batch)
    assert_same(flat.nested(), batch)
    assert_same(FlatBatch(leaves, tf.constant(words)).nested(step.tensor_of), batch)


@pytest.mark.parametrize(
    ("cores", "has_gpu", "count"), [(16, False, 0), (1, True, 0), (3, True, 3), (96, True, 4)]
)
def test_only_a_gpu_gets_workers(cores, has_gpu, count, monkeypatch):
    monkeypatch.setattr(workers, "cpu_count", lambda: cores)
    assert workers.worker_count(has_gpu) == count


@pytest.fixture(scope="module")
def trained():
    shape = {"use_history": False, "hidden_dims": []}
    chosen = planted.settings(model=shape, training={"epochs": 1})
    model, log = planted.trained(planted.schema(order="at"), planted.grouped_events(), chosen)
    return model, batches_for(model, log)


@needs_proc
def test_on_a_gpu_the_step_learns_the_same_from_flat_batches(trained, monkeypatch):
    model, batches = trained
    monkeypatch.setattr(devices, "has_gpu", lambda: True)
    start, results = model.get_weights(), []
    for cores in 1, 2:
        monkeypatch.setattr(workers, "cpu_count", lambda cores=cores: cores)
        model.set_weights(start)
        update = step.TrainingStep(model)
        fed = list(islice(feed := update.feed(batches, ENDLESS[5:]), 3))
        assert isinstance(fed[0], FlatBatch) == (cores == 2)
        assert len(workers_of(os.getpid())) == (2 if cores == 2 else 0)
        del feed
        assert not workers_of(os.getpid())
        losses = [update(batch, 0.01, number).numpy() for number, batch in enumerate(fed, 1)]
        results.append([*losses, *model.get_weights()])
    for pair in zip(*results, strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-4)


def test_workers_feed_a_dataset_too(trained, built_here):
    model, batches = trained
    numbers = range(3, 12, 2)
    with BatchWorkers(batches, numbers, 1) as built:
        found = list(model.extractor.make_dataset(built, numbers))
    assert built_here == [0, 3]
    assert_same(found, [batches[number] for number in numbers])
