"""Nodes with seeded random attributes. Each function returns an operator, its inputs and its attributes."""

import numpy as np

MS = "com.microsoft."


def pick(r, *choices):
    return choices[r.integers(len(choices))]


def real(r, *shape, scale=1.0):
    return (r.standard_normal(shape) * scale).astype(np.float32)


def codes(r, *shape):
    return r.integers(0, 256, shape).astype(np.uint8)


def maybe(r, value):
    return pick(r, None, value)


def recurrent(r):
    op, gates = pick(r, ("RNN", 1), ("GRU", 3), ("LSTM", 4))
    way = pick(r, "forward", "reverse", "bidirectional")
    d, steps, batch, size, hidden = 1 + (way == "bidirectional"), 5, 3, 4, 6
    inputs = [
        real(r, steps, batch, size),
        real(r, d, gates * hidden, size, scale=0.4),
        real(r, d, gates * hidden, hidden, scale=0.4),
    ]
    inputs += [
        maybe(r, real(r, d, 2 * gates * hidden)),
        maybe(r, np.int32([5, 2, 4])),
        maybe(r, real(r, d, batch, hidden)),
    ]
    attributes = {"hidden_size": hidden, "direction": way, "outputs": 2} | pick(
        r, {}, {"clip": 0.8}
    )
    if op == "LSTM":
        inputs += [maybe(r, real(r, d, batch, hidden)), maybe(r, real(r, d, 3 * hidden))]
        attributes |= {"outputs": 3, "input_forget": pick(r, 0, 1)}
    if op == "GRU":
        attributes |= {"linear_before_reset": pick(r, 0, 1)} | pick(
            r, {}, {"activations": ["Sigmoid", "Softsign"] * d}
        )
    return op, inputs, attributes


def conv_transpose(r):
    rank, group = pick(r, 1, 2, 3), pick(r, 1, 2)
    strides = r.integers(1, 4, rank).tolist()
    attributes = {"group": group, "strides": strides, "dilations": r.integers(1, 3, rank).tolist()}
    attributes |= {
        "pads": r.integers(0, 2, 2 * rank).tolist(),
        "output_padding": [int(r.integers(s)) for s in strides],
    }
    return (
        "ConvTranspose",
        [
            real(r, 2, 4, *[4] * rank),
            real(r, 4, 3, *r.integers(1, 4, rank)),
            maybe(r, real(r, 3 * group)),
        ],
        attributes,
    )


def resize(r):
    where = pick(
        r,
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_crop_and_resize",
    )
    attributes = {
        "mode": pick(r, "nearest", "linear", "cubic"),
        "coordinate_transformation_mode": where,
    }
    attributes |= {
        "nearest_mode": pick(r, "round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        "extrapolation_value": 7.0,
    }
    if attributes["mode"] == "cubic":
        attributes |= {"cubic_coeff_a": pick(r, -0.5, -0.75), "exclude_outside": pick(r, 0, 1)}
    region = np.float32([0, 0, 0.1, 0.3, 1, 1, 0.8, 1.2]) if where.startswith("tf") else None
    return (
        "Resize",
        [real(r, 1, 2, 7, 6), region, None, np.int64([1, 2, pick(r, 3, 5, 12), pick(r, 4, 9, 13)])],
        attributes,
    )


def grid_sample(r):
    mode = pick(r, "linear", "nearest", "cubic")
    rank = 2 if mode == "cubic" else pick(r, 2, 3)
    attributes = {
        "mode": mode,
        "padding_mode": pick(r, "zeros", "border", "reflection"),
        "align_corners": pick(r, 0, 1),
    }
    return (
        "GridSample",
        [real(r, 2, 3, *[5, 4, 6][:rank]), real(r, 2, *[4] * rank, rank)],
        attributes,
    )


def einsum(r):
    equation = pick(
        r,
        "bij,bjk->bik",
        "...ij,jk",
        "ii->i",
        "abc,cd,de->ea",
        "i,j",
        "bhqd,bhkd->bhqk",
        "ij->",
        "i...j,j...->...i",
        "aab,bc->ac",
    )
    sizes = {label: int(r.integers(2, 5)) for label in "abcdehijkq."}
    terms = equation.replace("...", ".").partition("->")[0].split(",")
    return (
        "Einsum",
        [real(r, *(sizes[label] for label in term)) for term in terms],
        {"equation": equation},
    )


def transforms(r):
    length = pick(r, 8, 12, 25, 64)
    if pick(r, 0, 1):
        inputs = [
            real(r, 2, 200, 1),
            np.int64(pick(r, 5, 16)),
            maybe(r, real(r, length)),
            np.int64(length),
        ]
        return "STFT", inputs, {"onesided": pick(r, 0, 1)}
    return (
        "DFT",
        [real(r, 2, 20, 3, pick(r, 1, 2)), maybe(r, np.int64(length)), np.int64(pick(r, 1, 2))],
        {"inverse": pick(r, 0, 1)},
    )


def suppression(r):
    inputs = [
        real(r, 2, 30, 4) ** 2,
        real(r, 2, 3, 30),
        np.int64([pick(r, 2, 50)]),
        np.float32([r.random()]),
        maybe(r, np.float32([0.2])),
    ]
    return "NonMaxSuppression", inputs, {"center_point_box": pick(r, 0, 1)}


def roi_align(r):
    corners = np.sort(r.random((5, 2, 2)) * 14 - 1, axis=1).reshape(5, 4).astype(np.float32)
    attributes = {
        "output_height": 3,
        "output_width": 2,
        "sampling_ratio": pick(r, 0, 1, 2),
        "spatial_scale": pick(r, 1.0, 0.5),
    }
    attributes |= {
        "mode": pick(r, "avg", "max"),
        "coordinate_transformation_mode": pick(r, "half_pixel", "output_half_pixel"),
    }
    return "RoiAlign", [real(r, 2, 3, 10, 12), corners, r.integers(0, 2, 5)], attributes


def attention(r):
    shared, past = pick(r, 1, 2, 4), pick(r, 0, 3)
    inputs = [
        real(r, 2, 4, 5, 8),
        real(r, 2, shared, 5, 8),
        real(r, 2, shared, 5, 8),
        maybe(r, real(r, 5, 5 + past)),
    ]
    inputs += [real(r, 2, shared, past, 8), real(r, 2, shared, past, 8)] * bool(past)
    return (
        "Attention",
        inputs,
        {"opset": 23, "is_causal": pick(r, 0, 1), "outputs": 3 if past else 1}
        | pick(r, {}, {"scale": 0.2}),
    )


def rotary(r):
    turning = pick(r, 0, 4)
    x, tables = (
        pick(r, real(r, 2, 3, 5, 8), real(r, 2, 5, 24)),
        [real(r, 9, (turning or 8) // 2) for _ in range(2)],
    )
    attributes = {"interleaved": pick(r, 0, 1), "num_heads": 3, "rotary_embedding_dim": turning}
    if pick(r, 0, 1):
        return "RotaryEmbedding", [x, *tables, r.integers(0, 9, (2, 5))], attributes | {"opset": 23}
    return (
        MS + "RotaryEmbedding",
        [x, pick(r, r.integers(0, 9, (2, 5)), np.int64([3])), *tables],
        attributes,
    )


def norms(r):
    x, gain = real(r, 2, 5, 16), real(r, 16)
    return pick(
        r,
        ("RMSNormalization", [x, gain], {"opset": 23, "epsilon": 0.01}),
        (
            MS + "SkipLayerNormalization",
            [x, real(r, 2, 5, 16), gain, maybe(r, real(r, 16)), maybe(r, real(r, 16))],
            {"epsilon": 1e-3},
        ),
        (MS + "SkipSimplifiedLayerNormalization", [x, real(r, 2, 5, 16), gain], {"epsilon": 1e-5}),
    )


def fused_attention(r):
    past = pick(r, 0, 3)
    keys = 5 + past
    mask = pick(
        r, None, np.int32([keys, keys - 1]), np.int32(np.arange(keys) < [[keys], [keys - 2]])
    )
    attributes = {"num_heads": 2, "unidirectional": pick(r, 0, 1)}
    if pick(r, 0, 1):
        inputs = [
            real(r, 2, 5, 16),
            real(r, 16, 48, scale=0.3),
            real(r, 48),
            mask,
            real(r, 2, 2, 2, past, 8) if past else None,
        ]
        return MS + "Attention", inputs, attributes | {"outputs": 2 if past else 1}
    inputs = [
        *(real(r, 2, 5, 16) for _ in range(3)),
        maybe(r, real(r, 48)),
        mask,
        maybe(r, real(r, 1, 2, 5, keys)),
    ]
    inputs += [real(r, 2, 2, past, 8), real(r, 2, 2, past, 8)] * bool(past)
    return MS + "MultiHeadAttention", inputs, attributes | {"outputs": 3 if past else 1}


def group_query(r):
    shared, (past, tokens) = pick(r, 1, 2, 4), pick(r, (0, 5), (4, 1))
    q, k, v = (
        real(r, 2, tokens, 64),
        real(r, 2, tokens, 16 * shared),
        real(r, 2, tokens, 16 * shared),
    )
    inputs = pick(r, [q, k, v], [np.concatenate([q, k, v], 2), None, None])
    inputs += [real(r, 2, shared, past, 16) if past else None for _ in range(2)]
    inputs += [np.int32([past + tokens - 1] * 2), np.int32(past + tokens)]
    attributes = {"num_heads": 4, "kv_num_heads": shared, "outputs": 3} | pick(
        r, {}, {"local_window_size": 3}, {"softcap": 2.0}
    )
    if pick(r, 0, 1):
        inputs += [real(r, 9, 8), real(r, 9, 8)]
        attributes |= {"do_rotary": 1, "rotary_interleaved": pick(r, 0, 1)}
    return MS + "GroupQueryAttention", inputs, attributes


def n_bits(r):
    bits, block, depth, columns = pick(r, 4, 8), pick(r, 16, 32), pick(r, 64, 80), 12
    blocks = -(-depth // block)
    zeros = maybe(r, codes(r, columns, -(-blocks * bits // 8)))
    inputs = [
        real(r, 2, 3, depth),
        codes(r, columns, blocks, block * bits // 8),
        real(r, columns, blocks, scale=0.02),
        zeros,
        None,
        maybe(r, real(r, columns)),
    ]
    return (
        MS + "MatMulNBits",
        inputs,
        {
            "K": depth,
            "N": columns,
            "bits": bits,
            "block_size": block,
            "accuracy_level": pick(r, 0, 4),
        },
    )


def bnb4(r):
    block, depth, columns = pick(r, 16, 64), pick(r, 64, 40), pick(r, 12, 7)
    count = depth * columns
    inputs = [real(r, 2, 3, depth), codes(r, -(-count // 2)), real(r, -(-count // block)) ** 2]
    attributes = {"K": depth, "N": columns, "block_size": block, "quant_type": pick(r, 0, 1)}
    return MS + "MatMulBnb4", inputs, attributes


def quantised_lookups(r):
    ids = r.integers(0, 10, (2, 3))
    if pick(r, 0, 1):
        bits, blocks = pick(r, 2, 4, 8), pick(r, 1, 3)
        table = codes(r, 10, blocks * 16 * bits // 8)
        zeros = maybe(r, codes(r, 10, -(-blocks * bits // 8)))
        inputs = [table, pick(r, ids, ids - 10, ids[0]), real(r, 10, blocks), zeros]
        return MS + "GatherBlockQuantized", inputs, {"bits": bits, "block_size": 16}
    tables = [codes(r, 10, 8), codes(r, 5, 8), codes(r, 2, 8), codes(r, 8), codes(r, 8)]
    scales = [np.float32(0.01 + 0.01 * r.random()) for _ in tables]
    zeros = [np.uint8(r.integers(100, 156)) for _ in tables]
    mask = np.int32([[1, 1, 1], [1, 1, 0]])
    inputs = [np.int32(ids), np.int32(ids % 2), *tables, mask, *scales, *zeros]
    return MS + "QEmbedLayerNormalization", inputs, {"epsilon": 1e-5, "outputs": 2}


def quantised_lstm(r):
    way = pick(r, "forward", "reverse", "bidirectional")
    d, steps, batch, size, hidden = 1 + (way == "bidirectional"), 5, pick(r, 1, 3), 4, 6
    # With 7 bits, no sum of two products saturates on any CPU.
    weights = [r.integers(-64, 64, (d, n, 4 * hidden)).astype(np.int8) for n in (size, hidden)]
    shape = pick(r, (d,), (d, 4 * hidden))
    inputs = [
        real(r, steps, batch, size),
        *weights,
        maybe(r, real(r, d, 8 * hidden)),
        maybe(r, np.int32([4, 5, 2][:batch])),
        maybe(r, real(r, d, batch, hidden)),
        maybe(r, real(r, d, batch, hidden)),
        None,
    ]
    for _ in weights:
        inputs += [np.float32(0.005 + 0.005 * r.random(shape)), np.zeros(shape, np.int8)]
    attributes = {"hidden_size": hidden, "direction": way, "outputs": 3}
    return MS + "DynamicQuantizeLSTM", inputs, attributes


def integer_kernels(r):
    def encoding(scale):
        return [np.float32(scale * (1 + r.random())), np.uint8(r.integers(100, 156))]

    image, matrix, weights = (
        [codes(r, 2, 4, 6, 4), *encoding(0.02)],
        codes(r, 5, 16),
        codes(r, 16, 8),
    )
    last = {"channels_last": pick(r, 0, 1)}
    (a_scale, a_zero), (b_scale, b_zero) = encoding(0.02), encoding(0.01)
    return pick(
        r,
        (MS + "QLinearAdd", [*image, codes(r, 4), *encoding(0.02), *encoding(0.04)], {}),
        (MS + "QLinearMul", [*image, codes(r, 6, 4), *encoding(0.02), *encoding(0.04)], {}),
        (MS + "QLinearSigmoid", [*image, *encoding(0.008)], {}),
        (MS + "QLinearAveragePool", [*image, *encoding(0.02)], {"kernel_shape": [2, 3], **last}),
        (MS + "QLinearGlobalAveragePool", [*image, *encoding(0.005)], last),
        (MS + "QLinearConv", [*image, codes(r, 6, 4, 3, 3), *encoding(0.01), *encoding(0.1)], last),
        (
            MS + "MatMulIntegerToFloat",
            [matrix, weights, a_scale, b_scale, a_zero, b_zero, maybe(r, real(r, 8))],
            {},
        ),
        (
            MS + "DynamicQuantizeMatMul",
            [real(r, 5, 16), weights, b_scale, b_zero, maybe(r, real(r, 8))],
            {},
        ),
    )


def placing(r):
    x = real(r, 4, 5, 3)
    return pick(
        r,
        (
            "ScatterElements",
            [x, r.integers(-5, 5, (4, 7, 3)), real(r, 4, 7, 3)],
            {"axis": 1, "reduction": pick(r, "add", "mul", "max")},
        ),
        ("ReverseSequence", [x, r.integers(1, 5, 5)], {}),
        ("Hardmax", [x], {"axis": pick(r, 0, 1, -1), "opset": pick(r, 11, 13)}),
        (
            "Unique",
            [np.round(x)],
            {"sorted": pick(r, 0, 1), "outputs": 4} | pick(r, {}, {"axis": 1}),
        ),
        (
            "LpPool",
            [x[None]],
            {"kernel_shape": [2, 2], "p": pick(r, 1, 2, 3), "pads": [1, 0, 0, 1]},
        ),
        (
            "MaxPool",
            [x[None]],
            {"kernel_shape": [2, 2], "outputs": 2, "storage_order": pick(r, 0, 1)},
        ),
        ("Det", [real(r, 3, 4, 4)], {}),
    )


KINDS = [
    recurrent,
    conv_transpose,
    resize,
    grid_sample,
    einsum,
    transforms,
    suppression,
    roi_align,
    attention,
    rotary,
    norms,
    fused_attention,
    group_query,
    n_bits,
    bnb4,
    quantised_lookups,
    quantised_lstm,
    integer_kernels,
    placing,
]
