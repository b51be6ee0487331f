"""A real Dask scheduler and real workers, as processes on loopback."""

import importlib
import json
import os
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import psutil
import pytest

import layerdiff
from many_samples import MODEL, samples, wrong_when_large
from networks import cnn, noise
from processes import eventually, have_ended

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    common = [
        "--host",
        "127.0.0.1",
        "--dashboard-address",
        "127.0.0.1:0",
        "--no-dashboard",
        "--scheduler-file",
        "at.json",
    ]
    with ExitStack() as stack:

        def start(role, *arguments):
            command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *common, *arguments]
            environment = os.environ | {
                "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))
            }
            process = stack.enter_context(
                subprocess.Popen(command, cwd=folder, env=environment, stderr=subprocess.DEVNULL)
            )
            stack.callback(process.kill)
            return process

        start("scheduler", "--port", "0")
        workers = [start("worker", "--no-nanny", "--nthreads", str(n)) for n in (1, 2, 1)]
        client = stack.enter_context(
            distributed.Client(scheduler_file=str(folder / "at.json"), timeout=120)
        )
        client.wait_for_workers(3, timeout=120)
        yield client, workers


def comparable(data):
    return {key: value for key, value in data.items() if key != "environment"}


@pytest.mark.parametrize("target", ["onnxruntime", "sim:bf16", "sim:int8", "sim:w4a16"])
def test_the_result_equals_the_serial_one(cluster, target):
    model, given = cnn()[0], [{"x": noise(1, 3, 8, 8, seed=i) * (1 + i % 5)} for i in range(16)]
    keywords = {
        "budget": "sqnr_db>=45",
        "comparators": [layerdiff.Comparator("gap", lambda a, b: float(abs(a.sum() - b.sum())))],
    }
    shared = layerdiff.check(model, target, given, client=cluster[0], **keywords)
    assert comparable(shared.to_dict()) == comparable(
        layerdiff.check(model, target, given, **keywords).to_dict()
    )


def test_workers_screen_the_same_samples(cluster):
    shared, serial = (
        layerdiff.check(MODEL, wrong_when_large(), samples(60, odd=41), screen=True, client=client)
        for client in (cluster[0], None)
    )
    assert comparable(shared.to_dict()) == comparable(serial.to_dict())
    assert serial.to_dict()["coverage"]["samples_diagnosed"] < 60


def test_workers_keep_the_time_limit(cluster):
    result = layerdiff.check(MODEL, "sim:fp16", samples(9), time_limit=1e-9, client=cluster[0])
    assert (result.verdict, result.to_dict()["coverage"]["samples"]) == ("inconclusive", 0)


def test_a_module_that_the_workers_lack_is_named(cluster, tmp_path, monkeypatch):
    source = "import layerdiff\nclass Mine(layerdiff.Backend):\n    def run(self, *_): pass\n"
    (tmp_path / "only_here.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    backend = importlib.import_module("only_here").Mine()
    with pytest.raises(layerdiff.InputError, match=r"worker lacks a module.*only_here"):
        layerdiff.check(cnn()[0], backend, client=cluster[0])


def test_a_worker_is_killed_midway(cluster, tmp_path):
    client, workers = cluster
    given = samples(120, odd=97)

    def killing():
        for index, sample in enumerate(given):
            if index == 60:
                workers[0].kill()
            yield sample

    shared = layerdiff.check(MODEL, wrong_when_large(), killing(), client=client, out=tmp_path)
    assert len(client.nthreads()) == 2
    assert comparable(shared.to_dict()) == comparable(
        layerdiff.check(MODEL, wrong_when_large(), given).to_dict()
    )
    assert shared.first_divergent.sample == 97
    assert layerdiff.replay(tmp_path).first_divergent.layer == "M"
    assert not any(
        client.run(
            lambda dask_worker: [p for p in dask_worker.plugins if "layerdiff" in p]
        ).values()
    )


def test_the_flags(cluster, cli, tmp_path):
    (tmp_path / "many").mkdir()
    for i in range(8):
        np.save(tmp_path / f"many/{i}.npy", noise(1, 3, 8, 8, seed=i))
    command = "check model.onnx --target onnxruntime --inputs many --json -"
    flags = ("", "--workers 2", f"--scheduler {cluster[0].scheduler.address}")
    serial, *others = (comparable(json.loads(cli(f"{command} {flag}").stdout)) for flag in flags)
    assert others == [serial, serial]
    done = cli(f"check model.onnx --target good.npz --inputs x.npz {flags[2]}")
    assert (done.returncode, "without them" in done.stderr) == (2, True)


def test_local_workers_do_not_outlive_a_killed_run(cli, tmp_path):
    code = (
        "import itertools, numpy, layerdiff\n"
        "def forever():\n"
        "    for i in itertools.count(): print(i, flush=True); yield dict(numpy.load('x.npz'))\n"
        "layerdiff.check('model.onnx', 'onnxruntime', forever(), workers=2)"
    )
    with subprocess.Popen(
        [sys.executable, "-c", code], cwd=tmp_path, stdout=subprocess.PIPE
    ) as run:
        while int(run.stdout.readline()) < 20:
            pass
        children = psutil.Process(run.pid).children(recursive=True)
        run.kill()
    assert len(children) >= 3
    eventually(lambda: have_ended(children))
