from contextlib import ExitStack

import pytest

from layerdiff.runs.setup import Setup


@pytest.fixture
def supply(tmp_path, monkeypatch):
    """Reads inputs for a model, in the test's folder. Gives the samples, the notes and the `Supply`."""
    monkeypatch.chdir(tmp_path)

    def read(model, inputs, steps=None, **preprocess):
        with ExitStack() as stack:
            setup = Setup(stack, model, "reference", inputs, preprocess=preprocess, steps=steps)
            return list(setup.samples), "\n".join(setup.notes), setup.samples

    return read
