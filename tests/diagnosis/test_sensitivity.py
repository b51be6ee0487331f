"""The stated sensitivity is a promise: a fault of three times that size is always found."""

import ml_dtypes
import numpy as np
import pytest

import layerdiff
from networks import build, noise, tapped, weights

PROFILES = (
    *("unknown", "plain", "onnxruntime", "openvino", "xnnpack", "htp"),
    *("litert", "litert_xnnpack", "litert_gpu"),
)
FLOATS = {"fp32": np.float32, "fp16": np.float16, "bf16": ml_dtypes.bfloat16}
CODES = {"int8": np.int8, "uint8": np.uint8, "int16": np.int16, "uint16": np.uint16}
SHAPE = (1, 8, 12, 32)
LAYERS = {
    "Add(a, b)": {"b": noise(32)},
    "Sigmoid(a)": {},
    "Tanh(a)": {},
    "Softmax(a)": {},
    "LayerNormalization(a, g, b)": {"g": 1 + noise(32) / 4, "b": noise(32, seed=1) / 4},
    "MatMul(a, w)": {"w": weights(32, 32)},
    "Conv<pads = [1,1,1,1]>(a, w)": {"w": weights(8, 8, 3, 3)},
    "AveragePool<kernel_shape = [3,3], pads = [1,1,1,1]>(a)": {},
}
DIMS = ",".join(map(str, SHAPE))


def faults(y, size, seed):
    """A gain either way, an offset and noise, each with an error of `size` times the norm of `y`."""
    scale = size * np.sqrt(np.mean(np.square(y)))
    random = np.random.default_rng(seed).standard_normal(y.shape)
    return {
        "gain up": y * (1 + size),
        "gain down": y * (1 - size),
        "offset": y + scale,
        "noise": y + scale * random,
    }


def exact(layer, a):
    """By ONNX Runtime, in fp32."""
    model = build(
        f"g (float[{DIMS}] a) => (float[{DIMS}] y) {{ y = {layer} }}", 21, **LAYERS[layer]
    )
    return model, tapped(model, {"a": a})["y"].astype(np.float64)


def missed(model, inputs, y, stored, seed, **keywords):
    def check(values):
        return layerdiff.check(model, {"y": stored(values), **inputs}, inputs, **keywords)

    healthy = check(y)
    assert healthy.verdict == "match", str(healthy)
    stated = healthy.to_dict()["coverage"]["smallest_visible_fault"]["worst"]
    statuses = {name: check(x).layers[-1].status for name, x in faults(y, 3 * stated, seed).items()}
    # Under the unknown profile, what one vendor's would accept is left open.
    found = ("defect", "unchecked") if keywords["profile"] == "unknown" else ("defect",)
    return [name for name, status in statuses.items() if status not in found]


@pytest.mark.parametrize("precision", FLOATS)
@pytest.mark.parametrize("profile", PROFILES)
def test_in_floats(precision, profile):
    def stored(values):
        return values.astype(FLOATS[precision]).astype(np.float32)

    for seed, layer in enumerate(LAYERS):
        inputs = {"a": stored(noise(*SHAPE, seed=seed))}
        model, y = exact(layer, inputs["a"])
        keywords = {"precision": precision, "profile": profile}
        assert missed(model, inputs, y, stored, seed, **keywords) == [], layer


@pytest.mark.parametrize("kind", CODES)
@pytest.mark.parametrize("profile", PROFILES)
def test_in_codes(kind, profile):
    limits = np.iinfo(CODES[kind])
    zero = CODES[kind]((limits.min + limits.max + 1) // 2)
    reach = limits.max - int(zero)
    scale = np.float32(5 / reach)
    for seed, layer in enumerate(LAYERS):
        x = (np.rint(noise(*SHAPE, seed=seed) / scale) + zero).astype(CODES[kind])
        _, y = exact(layer, (x.astype(np.float32) - zero) * scale)
        step = np.float32(1.5 * np.abs(y).max() / reach)
        model = build(
            f"""g ({kind}[{DIMS}] x) => ({kind}[{DIMS}] y) {{
            a = DequantizeLinear(x, scale, zero)
            real = {layer}
            y = QuantizeLinear(real, step, zero) }}""",
            21,
            scale=scale,
            step=step,
            zero=zero,
            **LAYERS[layer],
        )

        def stored(values, step=step):
            return np.clip(np.rint(values / step) + zero, limits.min, limits.max).astype(zero.dtype)

        assert missed(model, {"x": x}, y, stored, seed, profile=profile) == [], layer
