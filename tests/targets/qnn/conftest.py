import pytest

from qnn_bench import Bench


@pytest.fixture
def bench(tmp_path, monkeypatch):
    return Bench(tmp_path).plug_in(monkeypatch)
