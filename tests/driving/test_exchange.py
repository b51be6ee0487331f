"""Tensors on their way from a child process."""

import ml_dtypes
import numpy as np
import pytest

import layerdiff
from layerdiff.driving import exchange

LARGE = 100_000


def sent(mailbox, tensors):
    file, index = mailbox.file_for(len(tensors)), {}
    with exchange.writing(file, index) as sink:
        for name, array in tensors.items():
            sink(name, array)
    return mailbox.take(file, index)


def test_every_kind_of_array_arrives(tmp_path):
    tensors = {
        "odd": np.arange(3, dtype=np.int8),
        "scalar": np.float32(2),
        "empty": np.zeros((0, 3), np.int64),
        "strided": np.arange(LARGE, dtype=np.float64).reshape(100, -1).T,
        "big-endian": np.arange(5, dtype=">i4"),
        "bf16": np.arange(LARGE).astype(ml_dtypes.bfloat16),
        "": np.array([True, False]),
    }
    recording = sent(exchange.Mailbox(tmp_path), tensors)
    assert recording.names() == list(tensors)
    for name, array in list(tensors.items()) * 2:
        assert recording.read(name).dtype.name == array.dtype.name
        assert recording.read(name).shape == array.shape
        np.testing.assert_array_equal(recording.read(name), array)


def test_a_run_may_give_nothing(tmp_path):
    assert sent(exchange.Mailbox(tmp_path), {}).names() == []


def test_a_file_is_used_again_only_when_nothing_reads_it(tmp_path):
    def run(value):
        return sent(mailbox, {"y": np.full(LARGE, value, np.float32)})

    mailbox = exchange.Mailbox(tmp_path)
    tensor = run(1).read("y")[5:]
    recording = run(2)
    run(3)
    assert (tensor == 1).all()
    assert (recording.read("y") == 2).all()
    (file,) = tmp_path.iterdir()
    with file.open("rb") as kept:
        run(4)
        assert np.frombuffer(kept.read(4), np.float32) == 4


def test_a_full_disk_is_named(tmp_path):
    (tmp_path / "full").symlink_to("/dev/full")
    with (
        pytest.raises(layerdiff.InputError, match=r"No space left.*TMPDIR"),
        exchange.writing(tmp_path / "full", {}) as sink,
    ):
        sink("y", np.zeros(LARGE))
