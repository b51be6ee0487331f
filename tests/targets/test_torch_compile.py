import copy
import json

import pytest

import layerdiff

torch = pytest.importorskip("torch")
from modules import Net, mlp, modules_blamed, picture, rows  # noqa: E402
from reproducing import fails_again  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def relu_for_gelu(is_hit):
    """A compiler that replaces each GELU for which `is_hit` holds."""

    def backend(graph, _inputs):
        for node in graph.graph.nodes:
            if "gelu" in str(node.target) and is_hit(node):
                node.target, node.kwargs = torch.relu, {}
        graph.recompile()
        return graph.forward

    return backend


class Deep(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = (
            mlp(),
            torch.nn.Sequential(torch.nn.Tanh(), torch.nn.Linear(16, 8)),
        )

    def forward(self, x):
        return self.second(self.first(x))


def in_place(module, backend):
    module.compile(backend=backend)
    return module


@pytest.mark.parametrize(
    "compiled",
    [
        torch.compile,
        in_place,
        lambda module, backend: torch.compile(module.forward, backend=backend),
    ],
)
def test_a_fault_that_needs_the_whole_graph_is_found(compiled):
    backend = relu_for_gelu(lambda node: "linear" in str(node.args[0].target))
    result = layerdiff.check(Deep(), compiled(Deep(), backend=backend), rows())
    assert modules_blamed(result) == [("first.1", "defect")]


def test_a_fault_that_a_tap_undoes_is_narrowed_to_its_region():
    backend = relu_for_gelu(lambda node: len(node.args[0].users) == 1)
    module = Deep()
    (finding,) = layerdiff.check(module, torch.compile(module, backend=backend), rows()).findings
    assert finding.fused and finding.nodes == ["first.0/linear", "first.1/gelu"]


def test_a_fault_that_our_copy_of_the_graph_lacks_is_narrowed_by_hooks():
    backend = relu_for_gelu(lambda node: node.target is torch.nn.functional.gelu)
    module = Deep()
    (finding,) = layerdiff.check(module, torch.compile(module, backend=backend), rows()).findings
    assert finding.nodes == ["first.1/gelu"]


def test_bf16_is_told_from_a_bug():
    module = mlp()
    result = layerdiff.check(module, "torch:inductor", rows(), options={"dtype": "bf16"})
    assert (result.verdict, result.to_dict()["precision"]["format"]) == ("match", "bf16")
    faulty = torch.compile(copy.deepcopy(module).bfloat16(), backend=relu_for_gelu(bool))
    assert modules_blamed(layerdiff.check(module, faulty, rows())) == [("1", "defect")]


def test_the_reproducer_of_an_inductor_fault_fails_again(tmp_path):
    """PyTorch has this switch to test its own tools with."""
    module = Net().block
    options = {"cpp.inject_relu_bug_TESTING_ONLY": "accuracy"}
    x = picture().repeat(1, 3, 1, 1)[:, :8].contiguous()
    layerdiff.check(module, torch.compile(module, options=options), x, out=tmp_path / "run")
    manifest = fails_again(tmp_path / "run", tmp_path / "repro")
    assert (manifest["target"], manifest["nodes"]) == ("torch:inductor", ["act/relu_"])
    assert layerdiff.replay(tmp_path / "repro").verdict == "divergent"

    file = tmp_path / "repro/program.json"
    program = json.loads(file.read_text())
    for name in ("os.system.default", "aten.from_file.default", "aten.manual_seed.default"):
        program["steps"][0]["operator"] = name
        file.write_text(json.dumps(program))
        with pytest.raises(layerdiff.InputError, match="a step may not call"):
            layerdiff.replay(tmp_path / "repro")
