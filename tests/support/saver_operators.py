"""One small case for each operator that Qualcomm's provider hands to QNN, all in one model."""

import re

import numpy as np

from networks import build, noise, weights

INPUTS = {
    "x": noise(1, 4, 6, 8),
    "u": noise(1, 4, 6, 8, seed=1),
    "m": noise(6, 8, seed=2),
    "line": noise(1, 4, 8, seed=3),
    "cube": noise(1, 2, 4, 4, 6, seed=4),
    "grid": noise(1, 3, 5, 2, seed=5) / 2,
    "rows": np.array([[4, 0], [1, 5]], np.int32),
}
CONSTANTS = {
    "w": weights(6, 4, 3, 2),
    "w_groups": weights(6, 2, 3, 3),
    "w_depthwise": weights(4, 1, 3, 3),
    "w_up": weights(4, 6, 3, 2),
    "w_line": weights(6, 4, 3),
    "w_cube": weights(6, 2, 2, 3, 2),
    "w_rows": weights(6, 8),
    "w_columns": weights(8, 5),
    "w_gates": weights(1, 12, 8),
    "r_gates": weights(1, 12, 3),
    "r_gru": weights(1, 12, 4),
    "b_gates": noise(1, 24, seed=6),
    "b6": noise(6, seed=7),
    "g4": 1 + noise(4, seed=8) / 4,
    "b4": noise(4, seed=9),
    "g8": 1 + noise(8, seed=10) / 4,
    "b8": noise(8, seed=11),
    "slopes": noise(4, 1, 1, seed=12),
    "half": np.float32(0.5),
    "two": np.float32(2),
    "larger": [1, 4, 9, 12],
    "pads": [0, 0, 1, 2, 0, 0, 3, 0],
    "starts": [1, 6],
    "ends": [5, -100],
    "axes": [2, 3],
    "strides": [2, -2],
    "parts": [1, 3],
    "repeats": [2, 3],
    "last": [-1],
    "one": 1,
    "three": [3],
    "places": [[1], [4]],
    "picks": [[7, 0], [2, 3]],
    "updates": noise(2, 8, seed=13),
    "few": noise(2, 2, seed=14),
    "groups": [1, 2, 2, 6, 8],
    "image": [1, 4, 6, 8],
}
UNARY = "Abs Atan Ceil Cos Exp Floor Neg Round Sign Sin Relu Sigmoid Tanh Gelu HardSwish Softplus"
# The text of each case, whose result is Y. T is a name for an inner tensor.
CASES = [
    *(f"Y = {op}(x)" for op in UNARY.split()),
    *(f"Y = {op}(x, u)" for op in ("Add", "Sub", "Mul", "Max", "Min")),
    *(f"T = Exp(u) Y = {text}" for text in ("Div(x, T)", "Log(T)", "Sqrt(T)", "Pow(T, two)")),
    *(
        f"T = {op}(x, u) Y = Where(T, x, half)"
        for op in ("Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Equal")
    ),
    *(
        f"T1 = Less(x, u) T2 = Less(u, half) T3 = {op}(T1, T2) T4 = Not(T3) Y = Cast<to = 1>(T4)"
        for op in ("And", "Or", "Xor")
    ),
    "Y = Clip(x, half, two)",
    "Y = Clip(x, half)",
    "Y = Elu<alpha = 0.5>(x)",
    "Y = HardSigmoid<alpha = 0.3, beta = 0.4>(x)",
    "Y = LeakyRelu<alpha = 0.2>(x)",
    "Y = PRelu(x, slopes)",
    "Y = Conv<pads = [1, 0, 2, 1], strides = [2, 1]>(x, w, b6)",
    "Y = Conv<dilations = [2, 1], group = 2>(x, w_groups)",
    "Y = Conv<group = 4, pads = [1, 1, 1, 1]>(x, w_depthwise, b4)",
    "Y = Conv<pads = [2, 0]>(line, w_line, b6)",
    "Y = Conv<pads = [0, 1, 0, 1, 0, 0]>(cube, w_cube, b6)",
    "Y = ConvTranspose<strides = [2, 3], pads = [1, 0, 0, 1], output_padding = [1, 0]>(x, w_up, b6)",
    "Y = MaxPool<kernel_shape = [3, 2], strides = [2, 2], pads = [1, 0, 0, 1]>(x)",
    "Y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(x)",
    "Y = AveragePool<kernel_shape = [3, 2], pads = [1, 0, 1, 1]>(x)",
    "Y = AveragePool<kernel_shape = [3, 2], pads = [1, 0, 1, 1], count_include_pad = 1>(x)",
    "Y = GlobalAveragePool(x)",
    *(
        f'Y = Resize<mode = "{mode}", coordinate_transformation_mode = "{coordinates}", '
        f'nearest_mode = "{rounding}">(x, , , larger)'
        for mode, coordinates, rounding in (
            ("linear", "half_pixel", "floor"),
            ("linear", "align_corners", "floor"),
            ("linear", "asymmetric", "floor"),
            ("linear", "pytorch_half_pixel", "floor"),
            ("nearest", "asymmetric", "floor"),
            ("nearest", "align_corners", "round_prefer_ceil"),
        )
    ),
    'Y = GridSample<padding_mode = "border">(x, grid)',
    'Y = DepthToSpace<blocksize = 2, mode = "CRD">(x)',
    "Y = DepthToSpace<blocksize = 2>(x)",
    "Y = SpaceToDepth<blocksize = 2>(x)",
    "Y = Gemm<transB = 1>(m, w_rows, b6)",
    "Y = MatMul(line, w_columns)",
    "T = Transpose<perm = [0, 1, 3, 2]>(u) Y = MatMul(x, T)",
    *(f"Y = Reduce{op}<keepdims = 0>(x, parts)" for op in ("Max", "Min", "Mean", "Sum")),
    "Y = ReduceMean(x, last)",
    "Y = CumSum(m, one)",
    "Y = Softmax<axis = 1>(x)",
    "T = Mul(x, half) Y = Softmax(T)",
    "Y = LogSoftmax(m)",
    "Y = LayerNormalization<epsilon = 0.5>(x, g8, b8)",
    "Y = InstanceNormalization<epsilon = 0.5>(x, g4, b4)",
    "Y = BatchNormalization(x, g4, b4, b4, g4)",
    "Y = LpNormalization<axis = 1>(m)",
    "Y = LRN<size = 3, alpha = 0.5>(x)",
    "Y = Pad(x, pads, half)",
    'Y = Pad<mode = "reflect">(x, pads)',
    'Y = Pad<mode = "edge">(x, pads)',
    "Y = Slice(x, starts, ends, axes, strides)",
    "T, Y = Split<axis = 1>(x, parts)",
    "Y = Concat<axis = 2>(x, u)",
    "Y = Tile(m, repeats)",
    "Y = Flatten<axis = 2>(x)",
    "T1 = Reshape(x, groups) T2 = Transpose<perm = [0, 2, 1, 3, 4]>(T1) Y = Reshape(T2, image)",
    "Y = Gather(m, rows)",
    "Y = Gather<axis = 1>(x, one)",
    "Y = GatherElements<axis = 1>(m, picks)",
    "Y = GatherND(m, places)",
    "Y = ScatterND(m, places, updates)",
    "Y = ScatterElements<axis = 1>(m, picks, few)",
    "T = ArgMax<axis = 1>(m) Y = Cast<to = 1>(T)",
    "T = ArgMin<axis = 0, keepdims = 0>(m) Y = Cast<to = 1>(T)",
    "Y, T = TopK(m, three)",
    "T = Transpose<perm = [1, 0, 2]>(line) Y = LSTM<hidden_size = 3>(T, w_gates, r_gates, b_gates)",
    "T = Transpose<perm = [1, 0, 2]>(line) Y = GRU<hidden_size = 4, linear_before_reset = 1, "
    'direction = "reverse">(T, w_gates, r_gru, b_gates)',
]


def model_of(cases):
    """The result of case N is the output yN."""
    body = "\n".join(
        re.sub(r"\b([TY])(\d?)\b", lambda m, n=n: f"{m[1].lower()}{n}{m[2] and '_'}{m[2]}", case)
        for n, case in enumerate(cases)
    )
    inputs = ", ".join(
        f"{'float' if x.dtype.kind == 'f' else x.dtype}{list(x.shape)} {name}"
        for name, x in INPUTS.items()
    )
    outputs = ", ".join(f"y{n}" for n in range(len(cases)))
    return build(f"g ({inputs}) => ({outputs}) {{ {body} }}", opset=21, **CONSTANTS)
