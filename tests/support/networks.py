"""Small seeded models, and ONNX Runtime as the independent source of their tensors."""

import numpy as np
import onnx
import onnx.parser
import onnxruntime as ort
from onnx.reference import ReferenceEvaluator

import layerdiff


def build(text, opset=17, **weights):
    """A model from ONNX's text form. Each node is named after its first output, in capitals."""
    model = onnx.parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : {opset}, "x" : 1]>\n{text}'
    )
    if all(node.domain != "x" for node in model.graph.node):
        del model.opset_import[1]
    for node in model.graph.node:
        node.name = node.name or node.output[0].upper()
    for name, value in weights.items():
        value = np.asarray(value)
        value = value.astype(np.float32) if value.dtype == np.float64 else value
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    return model


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def weights(*shape, seed=0):
    fan_in = np.prod(shape[1:]) if len(shape) > 2 else shape[0]
    return noise(*shape, seed=seed) * np.float32(fan_in**-0.5)


def tapped(model, inputs):
    """Every tensor, by ONNX Runtime without its optimiser."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    names = [name for node in copy.graph.node for name in node.output if name]
    outputs = {value.name for value in copy.graph.output}
    copy.graph.output.extend(onnx.ValueInfoProto(name=n) for n in names if n not in outputs)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4
    session = ort.InferenceSession(copy.SerializeToString(), options)
    return dict(zip(names, session.run(names, inputs), strict=True))


def cnn():
    """Channels, rows and columns are all 8 at first, so that no layout shows in a shape."""
    model = build(
        """cnn (float[1,3,8,8] x) => (float[1,10] y) <float zero = {0}, float six = {6}> {
        c1 = Conv<pads = [1,1,1,1]>(x, w1, b1)
        r1 = Relu(c1)
        c2 = Conv<pads = [1,1,1,1]>(r1, w2, b2)
        sum = Add(c2, r1)
        r2 = Relu(sum)
        pool = MaxPool<kernel_shape = [3,3], strides = [2,2], pads = [1,1,1,1]>(r2)
        c3 = Conv<pads = [1,1,1,1], group = 8>(pool, w3, b3)
        r3 = Clip(c3, zero, six)
        up = Resize<mode = "linear">(r3, , scales)
        c4 = Conv(up, w4, b4)
        mean = GlobalAveragePool(c4)
        flat = Flatten(mean)
        y = Gemm(flat, w5, b5) }""",
        w1=weights(8, 3, 3, 3),
        w2=weights(8, 8, 3, 3),
        w3=weights(8, 1, 3, 3),
        w4=weights(16, 8, 1, 1),
        w5=weights(16, 10),
        b1=noise(8, seed=1),
        b2=noise(8, seed=2),
        b3=noise(8, seed=3),
        b4=noise(16),
        b5=noise(10),
        scales=[1.0, 1.0, 2.0, 2.0],
    )
    return model, {"x": noise(1, 3, 8, 8)}


def transformer():
    model = build(
        """encoder (int64[batch,tokens] ids, int64[batch,tokens] attention_mask) => (float[batch,tokens,32] y)
        <float one = {1}, float half = {0.5}, float root = {1.4142135}, float scale = {0.17678},
         float lowest = {-3.4028235e38}, int64[1] axis = {1}> {
        embedded = Gather(table, ids)
        n1 = LayerNormalization(embedded, g1, b1)
        q = MatMul(n1, wq)
        k = MatMul(n1, wk)
        v = MatMul(n1, wv)
        kt = Transpose<perm = [0,2,1]>(k)
        products = MatMul(q, kt)
        scores = Mul(products, scale)
        kept = Cast<to = 1>(attention_mask)
        dropped = Sub(one, kept)
        penalty = Mul(dropped, lowest)
        mask = Unsqueeze(penalty, axis)
        masked = Add(scores, mask)
        p = Softmax(masked)
        mixed = MatMul(p, v)
        residual = Add(mixed, n1)
        n2 = LayerNormalization(residual, g2, b2)
        wide = MatMul(n2, w1)
        biased = Add(wide, b3)
        divided = Div(biased, root)
        erf = Erf(divided)
        gate = Add(erf, one)
        gated = Mul(biased, gate)
        gelu = Mul(gated, half)
        y = MatMul(gelu, w2) }""",
        table=noise(50, 32) * 0.1,
        g1=1 + noise(32, seed=1) / 4,
        b1=noise(32, seed=2) / 4,
        g2=1 + noise(32, seed=3) / 4,
        b2=noise(32, seed=4) / 4,
        b3=noise(256) / 2,
        wq=weights(32, 32, seed=1),
        wk=weights(32, 32, seed=2),
        wv=weights(32, 32, seed=3),
        w1=weights(32, 256),
        w2=weights(256, 32),
    )
    mask = np.ones((2, 12), np.int64)
    mask[1, 8:] = 0
    return model, {"ids": np.random.default_rng(0).integers(0, 50, (2, 12)), "attention_mask": mask}


def planted(model, inputs, node, change, precision="fp32"):
    """The tensors of a target on which `change` spoils the result of one node."""
    from stepper import Stepper, run_node

    stepper = Stepper(model, precision)
    return stepper.run(inputs, node, lambda n, x: change(run_node(n, x, stepper.opset)[0]))


def blamed(result):
    return [(finding.layer, finding.kind) for finding in result.findings]


class Faulty(layerdiff.Backend):
    """onnx.reference, with `change` on the result of each node of one type."""

    def __init__(self, op, change):
        self.op, self.change, self.runs = op, change, 0

    def run(self, model, inputs, taps, sink):
        self.runs += 1
        values = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer} | inputs
        for node in model.graph.node:
            (y,) = ReferenceEvaluator(node).run(None, {k: values[k] for k in node.input if k})
            values[node.output[0]] = (
                self.change(y).astype(y.dtype) if node.op_type == self.op else y
            )
        for name in taps:
            sink(name, values[name])
