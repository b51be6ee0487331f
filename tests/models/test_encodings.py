import json

import pytest

import layerdiff
from networks import build

MODEL = build("g (float[64] x) => (float[64] y) { y = Tanh(x) }")


def check(bits, folder):
    entry = {"bitwidth": bits, "min": -1, "max": 1}
    (folder / "e.json").write_text(json.dumps({"activation_encodings": {"y": [entry]}}))
    return layerdiff.check(MODEL, "sim:int8", options={"encodings": folder / "e.json"})


@pytest.mark.parametrize("bits", [0, 1, 6, 12, 32, 33])
def test_the_message_names_the_widths_that_are_read(bits, tmp_path):
    with pytest.raises(
        layerdiff.InputError, match=r"'y' in .*e\.json: the width must be 4, 8 or 16 bits"
    ):
        check(bits, tmp_path)


@pytest.mark.parametrize("bits", [4, 8, 16])
def test_each_of_those_widths_is_simulated(bits, tmp_path):
    assert check(bits, tmp_path).outputs[0].total.max_abs <= 2 / (2**bits - 1) + 1e-6
