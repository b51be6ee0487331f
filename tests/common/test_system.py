import psutil

from layerdiff.common import system
from processes import eventually, have_ended


def test_a_command_that_runs_too_long_is_killed_with_its_children():
    exit_code, output = system.run_command(["sh", "-c", "sleep 60 & echo $!; wait"], timeout=1)
    assert exit_code is None
    sleeping = [process for process in psutil.process_iter() if process.pid == int(output)]
    assert eventually(lambda: have_ended(sleeping), seconds=10)


def test_a_lock_is_held_until_its_block_ends(tmp_path):
    with system.lock(tmp_path / "lock"):
        assert system.lock(tmp_path / "lock") is None
    with system.lock(tmp_path / "lock") as again:
        assert again.is_locked
