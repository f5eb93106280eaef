"""What the processes of a server share: folders, and the item vectors."""

import tempfile
from pathlib import Path

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from towerline import Retriever
from towerline.index.stored_vectors import sharing_vectors
from towerline.serving.scratch import Lease, server_folder


@given(st.lists(st.sampled_from("abc") | st.integers(0, 5), max_size=20))
def test_a_folder_lasts_exactly_as_long_as_its_leases(moves):
    with tempfile.TemporaryDirectory() as parent:
        held = []
        for move in moves:
            if isinstance(move, str):
                held.append(Lease(Path(parent, move)))
            elif held:
                del held[move % len(held)]
            assert set(Path(parent).iterdir()) == {lease.folder for lease in held}


def test_a_new_server_removes_the_folder_of_a_killed_one_and_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    running = server_folder()
    (killed := tmp_path / f"towerline-serve-{'0' * 32}").mkdir()
    (killed / "download").touch()
    (users := tmp_path / "towerline-serve-notes").mkdir()
    new = server_folder()
    assert set(tmp_path.iterdir()) == {running.folder, users, new.folder}


def test_shared_vectors_are_aligned_and_give_the_same_lists(shop, retriever, tmp_path):
    with sharing_vectors(tmp_path):
        shared = Retriever.load(shop.folder)
    assert shared.item_vectors.flags.aligned
    np.testing.assert_array_equal(shared.item_vectors, retriever.item_vectors)
    assert shared.recommend("u20") == retriever.recommend("u20")
    assert shared.similar("i20") == retriever.similar("i20")

    [file] = tmp_path.glob("*.npy")
    with file.open("r+b") as mapped:
        mapped.seek(-4, 2)
        mapped.write(np.float32(7).tobytes())
    assert shared.item_vectors[-1, -1] == 7
