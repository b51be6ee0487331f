"""ExecuTorch's real runtime, and its debugging files."""

import dataclasses
import xml.etree.ElementTree

import pytest

import layerdiff

pytest.importorskip("executorch")
import torch
from executorch.backends.xnnpack.quantizer import xnnpack_quantizer
from executorch.devtools.etdump import schema_flatcc as schema
from executorch.devtools.etdump.serialize import serialize_to_etdump_flatcc
from executorch.exir.scalar_type import ScalarType
from torchao.quantization.pt2e import quantize_pt2e

from executorch_programs import DATA, SAMPLES, Mixed, lower
from modules import Block, Net, line_of, picture

pytestmark = pytest.mark.filterwarnings("ignore")


def quantised(module, x):
    quantiser = xnnpack_quantizer.XNNPACKQuantizer()
    quantiser.set_global(xnnpack_quantizer.get_symmetric_quantization_config(is_per_channel=True))
    prepared = quantize_pt2e.prepare_pt2e(torch.export.export(module, (x,)).module(), quantiser)
    prepared(x)
    return quantize_pt2e.convert_pt2e(prepared)


def test_the_portable_kernels_match():
    assert (
        layerdiff.check(Net(), "executorch:portable", [picture(), picture(seed=1)]).verdict
        == "match"
    )


def test_a_quantised_module_matches_on_xnnpack():
    module = torch.nn.Sequential(
        Net().stem, Block(), torch.nn.Conv2d(8, 4, 1), torch.nn.MaxPool2d(2)
    ).eval()
    result = layerdiff.check(
        module, "executorch:xnnpack", picture(), target_model=quantised(module, picture())
    )
    assert result.verdict == "match"
    assert result.to_dict()["precision"]["format"] == "int8"
    assert len(result.layers) >= 5


def test_a_fault_on_xnnpack_is_named_with_its_line():
    faulty = Net()
    faulty.block.norm.eps = 0.1
    first = layerdiff.check(
        Net(), "executorch:xnnpack", picture(), target_model=faulty
    ).first_divergent
    assert (first.source.module, first.source.line) == (
        "block.norm",
        line_of(Block.forward, "self.norm"),
    )


def test_an_onnx_model_is_refused(cli):
    done = cli("check model.onnx --target executorch:xnnpack")
    assert done.returncode == 2 and "PyTorch programs" in done.stderr


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    path = tmp_path_factory.mktemp("record") / "mixed.etrecord"
    lower(torch.export.export(Mixed(), (SAMPLES[0],)), path)
    return path


@pytest.mark.parametrize("with_module", [False, True])
def test_the_dump_of_the_real_runtime_matches(record, with_module):
    """ExecuTorch 1.5.1 wrote tests/data/etdump, with its event tracer, on SAMPLES."""
    model, converted = (Mixed(), record) if with_module else (record, None)
    options = {"debug_buffer": DATA / "mixed.bin"}
    result = layerdiff.check(
        model, DATA / "mixed.etdp", SAMPLES, target_model=converted, options=options
    )
    assert result.verdict == "match"
    assert result.to_dict()["coverage"]["samples"] == 2
    assert [layer.op for layer in result.layers][:2] == ["Conv+Relu", "CumSum"]


def test_a_short_debug_buffer_is_named(record, tmp_path):
    (tmp_path / "short.bin").write_bytes((DATA / "mixed.bin").read_bytes()[:2000])
    with pytest.raises(layerdiff.InputError, match=r"short\.bin is cut short"):
        layerdiff.check(
            record, DATA / "mixed.etdp", SAMPLES, options={"debug_buffer": tmp_path / "short.bin"}
        )


class Writer:
    """An ETDump by ExecuTorch's own serialiser."""

    def __init__(self):
        self.buffer, self.runs = b"", []

    def run(self, events):
        """Each event is an instruction, the name that a delegate gives, and an array."""
        self.runs.append(
            schema.RunData("Execute", -1, [], [self._event(*event) for event in events])
        )

    def _event(self, instruction, name, array):
        kind = {"float32": ScalarType.FLOAT, "int8": ScalarType.CHAR}[array.dtype.name]
        tensor = schema.Tensor(kind, list(array.shape), [0] * array.ndim, len(self.buffer))
        self.buffer += array.tobytes()
        empty = dict.fromkeys(field.name for field in dataclasses.fields(schema.Value))
        value = schema.Value(
            **{**empty, "val": "Tensor", "tensor": tensor, "output": schema.Bool(instruction < 0)}
        )
        return schema.Event(None, None, schema.DebugEvent(None, 0, instruction, -1, name, value))

    def save(self, folder):
        (folder / "run.etdp").write_bytes(
            serialize_to_etdump_flatcc(schema.ETDumpFlatCC(0, self.runs))
        )
        (folder / "run.bin").write_bytes(self.buffer)
        return folder / "run.etdp", {"debug_buffer": folder / "run.bin"}


def test_each_method_gets_its_own_runs(tmp_path):
    x = SAMPLES[0]
    methods = {"first": torch.nn.Sequential(Mixed().conv), "second": torch.nn.Tanh()}
    lower(
        {name: torch.export.export(m, (x,)) for name, m in methods.items()},
        tmp_path / "two.etrecord",
    )
    writer = Writer()
    writer.run([(-1, None, methods["first"](x).detach().numpy())])
    writer.run([(-1, None, -torch.tanh(x).numpy())])
    dump, options = writer.save(tmp_path)
    for method, verdict in (("first", "match"), ("second", "divergent")):
        result = layerdiff.check(
            tmp_path / "two.etrecord", dump, x, options={**options, "method": method}
        )
        assert result.verdict == verdict


@pytest.mark.parametrize("spoil", [False, True])
def test_codes_that_a_delegate_logs_channel_last_are_aligned(tmp_path, spoil):
    """As Qualcomm's backend logs them: under the operator's handle, in NHWC, not dequantised."""
    torch.manual_seed(0)
    x = SAMPLES[0]
    module = quantised(
        torch.nn.Sequential(*(torch.nn.Conv2d(n, 6, 1) for n in (3, 6, 6))).eval(), x
    )
    program = lower(torch.export.export(module, (x,)), tmp_path / "q.etrecord")
    record = program.get_etrecord()
    edge = record.edge_dialect_program
    handles = [n.meta["debug_handle"] for n in edge.graph.nodes if "convolution" in n.name]
    (step,) = record._delegate_map["forward"]
    record._delegate_map["forward"][step]["delegate_map"] = {f"conv{h}": (h,) for h in handles}
    record.save(str(tmp_path / "q.etrecord"))
    codes = []

    class Device(torch.fx.Interpreter):
        def run_node(self, node):
            y = super().run_node(node)
            if node.name.startswith("quantize_per_tensor") and node.args[0].name.startswith("conv"):
                y = y.flip(1) if spoil and len(codes) == 1 else y
                codes.append(y.permute(0, 2, 3, 1).contiguous().numpy())
            return y

    y = Device(module).run(x)
    writer = Writer()
    writer.run(
        [
            *((int(step), f"conv{h}", q) for h, q in zip(handles, codes, strict=True)),
            (-1, None, y.numpy()),
        ]
    )
    dump, options = writer.save(tmp_path)
    result = layerdiff.check(tmp_path / "q.etrecord", dump, x, options=options)
    assert [finding.source.module for finding in result.findings] == ["1"] * spoil
    assert len(result.layers) == 4
    assert result.verdict == ("divergent" if spoil else "match")
    result.save_svg(tmp_path / "graph.svg")
    texts = [element.text for element in xml.etree.ElementTree.parse(tmp_path / "graph.svg").iter()]
    assert sum(str(text).startswith("defect") for text in texts) == spoil
