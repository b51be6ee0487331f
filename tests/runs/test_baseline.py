"""A run against an earlier result: only what is new or worse fails it."""

import contextvars
import json
import sys
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest

import layerdiff
from layerdiff.cli import main
from networks import Faulty, build, noise, tapped, weights
from paths import ROOT

X = {"x": noise(4, 8)}
STEPS = ("Relu", "Tanh", "Sigmoid", "Tanh")


def chain(steps=STEPS, named="{op}_{index}", output="y"):
    """Its nodes and tensors are named by counting, as some exporters do."""
    tensors = ["x", *(f"t{index}" for index in range(1, len(steps))), output]
    lines = (
        f'["{named.format(op=op, index=index)}"] {tensors[index + 1]} = {op}({tensors[index]})'
        for index, op in enumerate(steps)
    )
    return build(f"g (float[4,8] x) => (float[4,8] {output}) {{ {' '.join(lines)} }}")


def dumped(faults, model, inputs):
    """A dump in which the node at each position of `faults` is off by that factor."""
    functions = {"Relu": lambda x: np.maximum(x, 0), "Tanh": np.tanh, "Neg": np.negative}
    functions |= {"Sigmoid": lambda x: 1 / (1 + np.exp(-x)), "Identity": np.copy}
    dump = dict(inputs)
    for index, node in enumerate(model.graph.node):
        y = functions[node.op_type](dump[node.input[0]])
        dump[node.output[0]] = np.float32(y * faults.get(index, 1))
    return dump


def run(faults, model=None, inputs=X, **keywords):
    model = model or chain()
    return layerdiff.check(model, dumped(faults, model, inputs), inputs, **keywords)


def listed(result):
    held = result.baseline
    lists = {key: [x["name"] for x in held[key]] for key in ("new", "worse", "doubts", "mended")}
    return held.verdict, {key: names for key, names in lists.items() if names}


def edited(result, change, folder):
    data = result.to_dict()
    change(data)
    (folder / "old.json").write_text(json.dumps(data))
    return folder / "old.json"


@pytest.mark.parametrize(
    ("before", "now", "expected"),
    [
        ({}, {}, ("passed", {})),
        ({1: 1.1}, {1: 1.1}, ("passed", {})),
        # The output's error is nearly linear in the fault, so these are 2.3 and 4.1 dB.
        ({1: 1.1}, {1: 1.13}, ("passed", {})),
        ({1: 1.1}, {1: 1.16}, ("failed", {"worse": ["y"]})),
        ({1: 1.1}, {1: 1.1, 2: 1.001}, ("failed", {"new": ["Sigmoid_2"]})),
        ({1: 1.1}, {3: 1.01}, ("failed", {"new": ["Tanh_3"], "mended": ["Tanh_1"]})),
        ({1: 1.1}, {}, ("passed", {"mended": ["Tanh_1", "y"]})),
        ({}, {1: 1.1}, ("failed", {"new": ["Tanh_1"], "worse": ["y"]})),
        ({}, {3: 1 + 2e-7}, ("passed", {})),
    ],
)
def test_new_worse_and_mended(before, now, expected):
    assert listed(run(now, baseline=run(before))) == expected


def test_an_output_that_gains_nan_or_newly_misses_its_budget():
    few, many = np.ones((4, 8)), np.full((4, 8), np.nan)
    few[0, 0] = np.nan
    for before, now in (({3: 1.1}, {3: few}), ({3: few}, {3: many})):
        assert run(now, baseline=run(before)).baseline.worse[0]["text"].endswith("NaN or Inf")
    assert "cannot show" in str(run({3: few}, baseline=run({3: few})))
    loose = run({3: 1.1}, budget="sqnr_db>=10")
    assert listed(run({3: 1.1}, baseline=loose)) == ("failed", {"worse": ["y"]})


def test_an_output_of_another_shape_or_none():
    old, dump = run({3: 1.1}), tapped(chain(), X)
    short = layerdiff.check(chain(), dump | {"y": dump["y"][:3]}, X, baseline=old)
    assert "shape [3,8] for [4,8]" in short.baseline.worse[0]["text"]
    del dump["y"]
    missing = layerdiff.check(chain(), dump, X, baseline=old)
    assert missing.baseline.worse == [
        {"name": "y", "tensor": None, "text": "the output is missing"}
    ]
    assert not missing.baseline.mended


@pytest.mark.parametrize(
    ("change", "was"),
    [
        ({"kind": "precision"}, "precision"),
        (
            {"cause": {"id": "offset", "confirmed": True, "text": "", "remedy": ""}},
            "defect, offset",
        ),
    ],
)
def test_a_graver_or_other_fault_in_a_known_layer_is_new(change, was, tmp_path):
    old = edited(run({1: 1.1}), lambda data: data["findings"][0].update(change), tmp_path)
    (new,) = run({1: 1.1}, baseline=old).baseline.new
    assert f"it was {was}" in new["text"]


@pytest.mark.parametrize(
    ("model", "position"),
    [
        (chain(("Identity", "Identity", *STEPS), output="out"), 3),
        (chain(named="step{index}x"), 1),
        (chain((*STEPS, "Tanh")), 1),
    ],
)
def test_a_finding_is_followed_into_another_export(model, position):
    result = run({position: 1.1}, model, baseline=run({1: 1.1}))
    assert result.baseline.verdict == "passed"
    assert result.baseline.notes[0].startswith("the baseline is of another model file")


def test_a_name_that_moved_to_another_layer_excuses_nothing():
    """The first Tanh is now called Tanh_3, as the last one was."""
    result = run({3: 1.01}, chain(("Identity", "Identity", *STEPS)), baseline=run({3: 1.1}))
    assert [entry["name"] for entry in result.baseline.new] == ["Tanh_3"]


def test_a_loss_of_precision_that_only_rose_in_rank(tmp_path):
    text = "g (float[4,8] x) => (float[4,8] y) { a = MatMul(x, v) b = MatMul(a, w) y = Tanh(b) }"
    arguments = build(text, v=weights(8, 8), w=weights(8, 8, seed=1)), "sim:int8", X
    result = layerdiff.check(*arguments, budget="sqnr_db>=60")
    last = result.findings[-1]
    assert len(result.findings) > 1

    def unlisted(data, better_by):
        data["findings"].pop()
        data["leading"] = 0
        layer = next(x for x in data["layers"] if x["tensor"] == last.tensor)
        layer["status"] = "ok"
        layer["own"]["sqnr_db"] += better_by

    for better_by, new in ((1, []), (6, [last.layer])):
        old = edited(result, lambda data, x=better_by: unlisted(data, x), tmp_path)
        held = layerdiff.check(*arguments, budget="sqnr_db>=60", baseline=old).baseline
        assert [entry["name"] for entry in held.new] == new


def test_a_target_that_fails_never_passes_and_mends_nothing():
    broken = Faulty("Tanh", lambda y: 1 / 0)
    first = layerdiff.check(chain(), broken, X, baseline=run({1: 1.1}))
    assert listed(first) == ("inconclusive", {"doubts": [None]})
    assert layerdiff.check(chain(), broken, X, baseline=first).baseline.verdict == "inconclusive"


def test_only_layers_that_were_unchecked_before_may_be_now():
    class OnCpu(Faulty, optimising=True):
        def __init__(self, *nodes):
            super().__init__("", None)
            self.fallen_back = dict.fromkeys(nodes, "it ran on the CPU")

    old = layerdiff.check(chain(), OnCpu("Relu_0"), X)
    assert listed(layerdiff.check(chain(), OnCpu("Relu_0"), X, baseline=old)) == ("passed", {})
    more = layerdiff.check(chain(), OnCpu("Relu_0", "Tanh_1"), X, baseline=old)
    assert listed(more) == ("inconclusive", {"doubts": ["Tanh_1"]})
    hidden = layerdiff.check(chain(), OnCpu("Tanh_1"), X, baseline=run({1: 1.1}))
    assert "Tanh_1" not in listed(hidden)[1].get("mended", ())


def test_other_inputs_are_said():
    old = run({})
    assert run({}, baseline=old).baseline.notes == []
    assert (
        "other inputs" in run({}, inputs={"x": noise(4, 8, seed=1)}, baseline=old).baseline.notes[0]
    )
    notes = layerdiff.check(chain(), "reference", [X, X], baseline=old).baseline.notes
    assert "the baseline's number of samples was 1, not 2" in notes
    assert "target was" in notes[0]


def test_a_task_s_score_is_listed_and_held_to_its_budget():
    keywords = {"task": "classification", "budget": "top1_flips<=0"}
    old = run({}, **keywords)
    assert run({}, baseline=old, **keywords).baseline.notes == ["top1_flips is 0, and was 0"]
    flipped = run({3: -1}, baseline=old, **keywords)
    assert flipped.baseline.worse[-1]["text"].endswith("top1_flips is 1, and was 0")
    assert run({}, baseline=flipped, **keywords).baseline.mended[-1]["name"] == "classification"


def test_results_of_earlier_releases():
    folder = ROOT / "tests/data/v1/0.1.0"
    result = layerdiff.assert_match(
        folder / "model.onnx", "sim:fp16", folder / "samples", baseline=folder / "run"
    )
    assert result.verdict == "divergent"
    assert [entry["name"] for entry in result.baseline.known] == ["square", "y"]
    with pytest.raises(AssertionError, match=r"BASELINE FAILED  1 new, 1 worse"):
        layerdiff.assert_match(
            folder / "model.onnx",
            "sim:fp16",
            folder / "samples",
            baseline=folder / "../result.json",
        )


def test_what_cannot_be_a_baseline(tmp_path):
    damaged = edited(run({}), lambda data: data["layers"][0].update(op=7), tmp_path)
    for source, message in (
        (tmp_path / "none.json", "does not exist"),
        (layerdiff.compare(X, X), "from `compare`"),
        (damaged, "damaged"),
        ({}, "a path or a Result"),
    ):
        with pytest.raises(layerdiff.InputError, match=message):
            layerdiff.check("not read.onnx", baseline=source)


@pytest.fixture
def command(tmp_path, monkeypatch):
    """`check`, in this process, on a dump with the given faults. Returns the exit code."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("layerdiff.common.system.unwind_when_terminated", lambda: None)
    onnx.save(chain(), "model.onnx")

    def check(faults, flags):
        np.savez("dump.npz", **dumped(faults, chain(), X))
        line = f"layerdiff check model.onnx --target dump.npz {flags}"
        monkeypatch.setattr(sys, "argv", line.split())
        with pytest.raises(SystemExit) as ended:
            contextvars.copy_context().run(main)
        return ended.value.code

    assert check({1: 1.1}, "--json old.json --redact") == 1
    return check


@pytest.mark.parametrize(
    ("faults", "fail_on", "code"),
    [
        ({1: 1.1}, "remark", 0),
        ({1: 1.1, 2: 1.001}, "finding", 1),
        ({1: 1.1, 2: 1.001}, "output", 0),
        ({1: 1.5}, "output", 1),
        ({1: 1.1, 0: 1 + 3e-7}, "finding", 0),
        ({1: 1.1, 0: 1 + 3e-7}, "remark", 1),
    ],
)
def test_exit_codes(command, faults, fail_on, code):
    assert command(faults, f"--baseline old.json --fail-on {fail_on}") == code


def test_reports_tell_known_from_new(command, tmp_path, capsys):
    capsys.readouterr()
    flags = "--baseline old.json --junit j.xml --markdown m.md --json new.json --redact"
    assert command({1: 1.1}, flags) == 0
    assert capsys.readouterr().out.startswith("BASELINE PASSED  nothing new or worse, 2 known\n")
    assert ElementTree.parse("j.xml").getroot().get("failures") == "0"
    assert command({1: 1.1, 2: 1.001}, flags) == 1
    cases = ElementTree.parse("j.xml").findall("testcase[failure]")
    assert [case.get("name") for case in cases] == ["verdict", "Sigmoid_2"]
    assert "- **new:** Sigmoid\\_2: defect" in (tmp_path / "m.md").read_text()
    assert layerdiff.load("new.json").baseline.verdict == "failed"


@pytest.mark.parametrize(
    "flags", ["old.json --json old.json", "run --out run", "run --json run/result.json"]
)
def test_a_run_does_not_replace_its_baseline(command, flags, tmp_path, capsys):
    command({}, "--out run")
    before = [file.read_bytes() for file in sorted(tmp_path.rglob("*.json"))]
    assert command({2: 2}, f"--baseline {flags}") == 2
    assert "this run uses that file already" in capsys.readouterr().err
    assert [file.read_bytes() for file in sorted(tmp_path.rglob("*.json"))] == before


def test_the_comparison_is_in_the_run_folder_and_its_page(tmp_path):
    model = chain()
    healthy = layerdiff.check(model, dumped({}, model, X), X)
    layerdiff.check(model, dumped({1: 2}, model, X), X, baseline=healthy, out=tmp_path)
    assert layerdiff.load(tmp_path).baseline.verdict == "failed"
    assert "<strong>BASELINE FAILED</strong> 1 new" in (tmp_path / "report.html").read_text()
