"""How a command ends: after Ctrl-C or a time-out, with nobody reading, and without POSIX."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from processes import eventually, have_ended

COMMAND = [sys.executable, "-m", "layerdiff", "check", "model.onnx", "--target"]
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("cli")]

# A backend whose tool hangs. Of the tool's own processes, one is orphaned and one leaves the group.
PLUG_IN = """
import layerdiff, os, subprocess
class Hangs(layerdiff.Backend):
    def __init__(self, variant, options):
        self.variant = variant
    def run(self, model, inputs, taps, sink):
        subprocess.run("sleep 300 & echo $! > pids.new", shell=True)
        tool = subprocess.Popen(["sleep", "300"], start_new_session=self.variant != "dies")
        with open("pids.new", "a") as file:
            print(tool.pid, file=file)
        os.rename("pids.new", "pids")
        if self.variant == "dies":
            os._exit(7)
        tool.wait()
"""


def started(command, folder, **keywords):
    (folder / "scratch").mkdir()
    path = os.pathsep.join([str(folder), *map(os.path.abspath, sys.path)])
    return subprocess.Popen(
        command,
        cwd=folder,
        env=os.environ | {"PYTHONPATH": path, "TMPDIR": str(folder / "scratch")},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **keywords,
    )


@pytest.mark.parametrize(
    ("target", "ending", "code"),
    [
        ("mine -O timeout=5", None, 3),
        ("mine:dies", None, 3),
        ("mine", signal.SIGINT, 130),
        ("mine", signal.SIGKILL, -signal.SIGKILL),
    ],
)
def test_nothing_that_a_backend_started_is_left(target, ending, code, tmp_path):
    (tmp_path / "plug.py").write_text(PLUG_IN)
    (tmp_path / "p-1.dist-info").mkdir()
    (tmp_path / "p-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: p\nVersion: 1\n")
    (tmp_path / "p-1.dist-info/entry_points.txt").write_text(
        "[layerdiff.backends]\nmine = plug:Hangs"
    )
    process = started([*COMMAND, *target.split()], tmp_path)
    eventually((tmp_path / "pids").exists)
    if ending:
        process.send_signal(ending)
    assert process.wait(60) == code
    pids = set(map(int, (tmp_path / "pids").read_text().split()))
    left = [x for x in psutil.process_iter() if x.pid in pids]
    assert len(pids) == 2 and eventually(lambda: have_ended(left))


def test_ctrl_c_ends_a_call_into_a_library_that_does_not_return(tmp_path):
    """The hash takes many minutes, and Python looks for signals only afterwards."""
    code = """
import hashlib, pathlib, layerdiff.cli, layerdiff.driving.child as child
def stuck(*_):
    pathlib.Path("stuck").touch()
    hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1)
child.Child.record = stuck
layerdiff.cli.main()
"""
    process = started([sys.executable, "-c", code, *COMMAND[3:], "onnxruntime"], tmp_path)
    try:
        eventually((tmp_path / "stuck").exists)
        watched = psutil.Process(process.pid)
        children, before = watched.children(), watched.cpu_times().user
        eventually(lambda: watched.cpu_times().user > before + 0.1)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    finally:
        process.kill()
    assert children and eventually(lambda: have_ended(children))
    assert not list(tmp_path.glob("scratch/layerdiff-*"))


@pytest.mark.parametrize(
    ("arguments", "code"),
    [("good.npz", 0), ("good.npz --json - --csv /dev/stdout", 0), ("bad.npz", 1), ("lost.npz", 2)],
)
def test_the_exit_code_is_the_same_when_the_reader_has_gone(arguments, code, tmp_path):
    read, write = os.pipe()
    os.close(read)
    command = [*COMMAND, *arguments.split(), "--inputs", "x.npz"]
    assert subprocess.call(command, cwd=tmp_path, stdout=write, stderr=write) == code
    os.close(write)


def test_closed_streams_do_not_change_the_exit_code(tmp_path):
    command = [*COMMAND, "onnxruntime", "--json", "r.json"]
    assert subprocess.call(command, cwd=tmp_path, preexec_fn=lambda: os.closerange(0, 3)) == 0
    assert '"verdict": "match"' in (tmp_path / "r.json").read_text()


def test_a_full_disk_under_the_summary_is_an_error(tmp_path):
    with open("/dev/full", "w") as full:
        assert subprocess.call([*COMMAND, "sim:fp16"], cwd=tmp_path, stdout=full) == 2


def test_a_check_needs_nothing_that_windows_lacks(tmp_path):
    """A simulation: the calls are taken away, and our Windows branches run."""
    code = """
import os, select, signal, sys, mmap
import psutil  # It has a module of its own for each system.
for module in ("fcntl", "grp", "pwd", "resource", "termios", "tty", "pty"):
    sys.modules[module] = None
for name in ("fork", "killpg", "pread", "setpgid", "setsid", "getuid", "sched_getaffinity"):
    delattr(os, name)
del select.select, mmap.MADV_DONTNEED
import layerdiff.cli
from layerdiff.common.system import processes, storage
processes.IS_WINDOWS = storage.IS_WINDOWS = True
layerdiff.cli.main()
"""
    command = [sys.executable, "-c", code, *COMMAND[3:], "onnxruntime", "--html", "r.html"]
    assert subprocess.call(command, cwd=tmp_path) == 0


SIGNAL_IN_A_FINALISER = """
import layerdiff.cli, signal, sys
class Finalised:
    def __del__(self):
        signal.raise_signal(int(sys.argv[1]))
layerdiff.cli.app = lambda prog_name: Finalised()
layerdiff.cli.main()
"""


@pytest.mark.parametrize(("ending", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_that_arrives_in_a_finaliser_is_not_lost(ending, code, tmp_path):
    command = [sys.executable, "-c", SIGNAL_IN_A_FINALISER, str(int(ending))]
    with started(command, tmp_path, stderr=subprocess.PIPE) as run:
        assert (run.communicate()[1], run.returncode) == (b"", code)
