"""A model whose original is not ONNX, and its target. Each is one new folder."""

import pytest

import layerdiff
import layerdiff.models
import layerdiff.targets
from chain_backend import ChainRunner
from networks import blamed, cnn
from paths import STAND_INS


@pytest.fixture
def chain(tmp_path, monkeypatch):
    for package, folder in ((layerdiff.models, "models"), (layerdiff.targets, "targets")):
        extended = [*package.__path__, str(STAND_INS / "folders" / folder)]
        monkeypatch.setattr(package, "__path__", extended)
    (tmp_path / "m.chain").write_text("Neg\nAbs\nTanh\n")
    return tmp_path / "m.chain"


@pytest.mark.parametrize("target", ["chain-runner", ChainRunner()], ids=["child", "in-process"])
def test_its_target_runs_the_original(chain, target):
    assert blamed(layerdiff.check(chain, target)) == [("line 2", "defect")]


@pytest.mark.parametrize("target", ["reference", "sim:fp16", "sim:w8a16"])
def test_the_simulators_need_only_its_graph(chain, target):
    result = layerdiff.check(chain, target)
    assert (result.verdict, result.to_dict()["environment"]["model"]) == ("match", "m.chain")


def test_its_run_is_kept_and_serves_as_a_dump(chain, tmp_path):
    layerdiff.check(chain, ChainRunner(), out=tmp_path / "run")
    assert blamed(layerdiff.load(tmp_path / "run")) == [("line 2", "defect")]
    assert blamed(layerdiff.check(chain, tmp_path / "run/target.h5")) == [("line 2", "defect")]
    with pytest.raises(layerdiff.InputError, match="holds no model"):
        layerdiff.repro(tmp_path / "run", output=tmp_path / "r")


def test_a_target_refuses_a_form_that_it_does_not_take(chain, tmp_path):
    with pytest.raises(layerdiff.InputError, match=r"takes a model as ONNX, but m\.chain is chain"):
        layerdiff.check(chain, "onnxruntime")
    with pytest.raises(layerdiff.InputError, match="chain-runner takes a model as chain, but cnn"):
        layerdiff.check(cnn()[0], "chain-runner")
    with pytest.raises(layerdiff.InputError, match="tune needs an ONNX model"):
        layerdiff.tune(chain, "sim:fp16", output=tmp_path / "f.onnx")
