"""Each built-in operator that is read, alone in a file, with seeded shapes and options."""

from dataclasses import dataclass

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from tflite_models import Net


@dataclass
class Given:
    """An operand that is an input of the model. Any other is a constant."""

    array: np.ndarray


class Draw:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)

    def number(self, low, high):
        return int(self.random.integers(low, high, endpoint=True))

    def flag(self):
        return bool(self.number(0, 1))

    def shape(self, least=1, most=4):
        return [self.number(2, 6) for _ in range(self.number(least, most))]

    def image(self):
        return [self.number(1, 2), self.number(7, 12), self.number(7, 12), self.number(1, 6)]

    def floats(self, shape):
        return np.asarray(2 * self.random.normal(size=shape), np.float32)

    def given(self, shape=None):
        return Given(self.floats(self.shape() if shape is None else shape))

    def positive(self, shape=None):
        return Given(np.abs(self.given(shape).array) + np.float32(0.1))

    def integers(self, shape, low, high):
        return Given(self.random.integers(low, high, shape, np.int32, endpoint=True))

    def booleans(self, shape):
        return Given(self.random.random(shape) < 0.5)

    def broadcast(self):
        shape = self.shape()
        other = [n if self.flag() else 1 for n in shape][self.number(0, len(shape) - 1) :]
        return (shape, other) if self.flag() else (other, shape)

    def axis(self, rank):
        return self.number(-rank, rank - 1)

    def activation(self):
        return self.number(0, 3)

    def window(self):
        return {
            "padding": self.number(0, 1),
            "strideW": self.number(1, 3),
            "strideH": self.number(1, 3),
        }


def case(operands, options=None, results=(np.float32,)):
    return operands, options, results


def unary(d):
    return case([d.given()])


def of_positive(d):
    return case([d.positive()])


def binary(d):
    return case(list(map(d.given, d.broadcast())))


def arithmetic(options):
    def make(d):
        if d.number(0, 3) == 0:
            left, right = d.broadcast()
            return case([d.integers(left, -50, 50), d.integers(right, 1, 9)], options(), [np.int32])
        return case(binary(d)[0], options(d.activation()))

    return make


def comparison(d):
    return case([d.integers(shape, -2, 2) for shape in d.broadcast()], results=[bool])


def logical(d):
    return case(list(map(d.booleans, d.broadcast())), results=[bool])


def floored(d):
    if d.flag():
        return binary(d)
    left, right = d.broadcast()
    divisor = d.integers(right, 1, 7).array * np.int32(1 - 2 * d.flag())
    return case([d.integers(left, -50, 50), Given(divisor)], results=[np.int32])


def same_shapes(count):
    def make(d):
        shape = d.shape()
        return case([d.given(shape) for _ in range(count)])

    return make


def reduction(dtype=np.float32):
    def make(d):
        shape = d.shape()
        axes = [d.axis(len(shape)) for _ in range(d.number(1, 3))]
        x = d.booleans(shape) if dtype is bool else d.given(shape)
        return case([x, axes], schema.ReducerOptionsT(d.flag()), [dtype])

    return make


def position(options):
    def make(d):
        shape = d.shape()
        dtype, kind = (np.int32, 2) if d.flag() else (np.int64, 4)
        return case([d.given(shape), [d.axis(len(shape))]], options(kind), [dtype])

    return make


def _convolution_options(d):
    dilations = {"dilationWFactor": d.number(1, 2), "dilationHFactor": d.number(1, 2)}
    return {**d.window(), **dilations, "fusedActivationFunction": d.activation()}


def convolution(d):
    shape, groups = d.image(), d.number(1, 2)
    filters = groups * d.number(1, 4)
    weights = d.floats([filters, d.number(1, 4), d.number(1, 4), shape[-1]])
    x = d.given([*shape[:-1], shape[-1] * groups])
    return case([x, weights, d.floats([filters])], schema.Conv2DOptionsT(**_convolution_options(d)))


def depthwise(d):
    shape, multiplier = d.image(), d.number(1, 3)
    weights = d.floats([1, d.number(1, 4), d.number(1, 4), shape[-1] * multiplier])
    options = schema.DepthwiseConv2DOptionsT(depthMultiplier=multiplier, **_convolution_options(d))
    return case([d.given(shape), weights, d.floats(weights.shape[-1:])], options)


def convolution_3d(d):
    weights = d.floats([d.number(1, 3), d.number(1, 3), d.number(1, 3), 2, 3])
    options = schema.Conv3DOptionsT(strideD=d.number(1, 2), **_convolution_options(d))
    return case([d.given([1, 5, 6, 7, 2]), weights, d.floats([3])], options)


def transposed_convolution(d):
    window, kernel = d.window(), [d.number(2, 4), d.number(2, 4)]
    batch, *result, channels = d.image()
    strides = (window["strideH"], window["strideW"])
    is_same = window["padding"] == schema.Padding.SAME
    sizes = [
        -(-(n if is_same else n - k + 1) // s)
        for n, k, s in zip(result, kernel, strides, strict=True)
    ]
    operands = [
        [batch, *result, 3],
        d.floats([3, *kernel, channels]),
        d.given([batch, *sizes, channels]),
    ]
    options = schema.TransposeConvOptionsT(**window, fusedActivationFunction=d.activation())
    return case(operands + [d.floats([3])] * d.flag(), options)


def pool(d):
    size = {"filterWidth": d.number(1, 4), "filterHeight": d.number(1, 4)}
    options = schema.Pool2DOptionsT(**d.window(), **size, fusedActivationFunction=d.activation())
    return case([d.given(d.image())], options)


def resize(options):
    def make(d):
        grid = d.number(0, 2)
        return case(
            [d.given(d.image()), [d.number(1, 30), d.number(1, 30)]], options(grid == 1, grid == 2)
        )

    return make


def blocks(options, to_space):
    def make(d):
        n = d.number(2, 3)
        return case(
            [d.given([1, 2, 3, 2 * n * n] if to_space else [2, 2 * n, 3 * n, 2])], options(n)
        )

    return make


def fully_connected(d):
    shape, keeps = d.shape(2), d.flag()
    weights = d.floats([5, shape[-1] if keeps or d.flag() else shape[-1] * shape[-2]])
    options = schema.FullyConnectedOptionsT(d.activation(), keepNumDims=keeps)
    return case([d.given(shape), weights, d.floats([5]) if d.flag() else None], options)


def batch_matmul(d):
    left, right = (shape[-2:] for shape in d.broadcast())
    rows, depth, columns = d.shape(3, 3)
    options = schema.BatchMatMulOptionsT(d.flag(), d.flag())
    a = d.given(left + ([depth, rows] if options.adjX else [rows, depth]))
    b = d.given(right + ([columns, depth] if options.adjY else [depth, columns]))
    return case([a, b if d.flag() else b.array], options)


def concatenation(d):
    shape = d.shape()
    axis, parts = d.axis(len(shape)), []
    for _ in range(d.number(2, 3)):
        shape[axis] = d.number(1, 4)
        parts.append(d.given(shape))
    return case(parts, schema.ConcatenationOptionsT(axis))


def reshape(d):
    shape = d.shape(2)
    wanted = [-1, shape[0]] if d.flag() else shape[::-1]
    if d.flag():
        return case([d.given(shape)], schema.ReshapeOptionsT(wanted))
    return case([d.given(shape), wanted if d.flag() else Given(np.array(wanted, np.int32))])


def transpose(d):
    shape = d.shape(2, 5)
    return case([d.given(shape), d.random.permutation(len(shape)).tolist()])


def pad(has_value=False, mirrors=False):
    def make(d):
        shape = [n + 1 for n in d.shape()]
        amounts = d.integers([len(shape), 2], 0, 2)
        operands = [d.given(shape), amounts.array if mirrors or d.flag() else amounts]
        options = schema.MirrorPadOptionsT(d.number(0, 1)) if mirrors else None
        return case(operands + [d.floats([])] * has_value, options)

    return make


def slice_(d):
    shape = d.shape()
    starts = [d.number(0, n - 1) for n in shape]
    sizes = [d.number(1, n - s) if d.flag() else -1 for n, s in zip(shape, starts, strict=True)]
    return case([d.given(shape), starts if d.flag() else Given(np.array(starts, np.int32)), sizes])


def strided_slice(d):
    shape = [n + 3 for n in d.shape(2)]
    count = len(shape)
    strides = [d.number(1, 2) * (1 if d.number(0, 2) else -1) for _ in shape]
    ends = [(d.number(0, 1), d.number(-2, -1))[:: s // abs(s)] for s in strides]
    begins, stops = [begin for begin, _ in ends], [end for _, end in ends]
    options = schema.StridedSliceOptionsT(d.number(0, 2**count - 1), d.number(0, 2**count - 1))
    special, place = d.number(0, 4), d.number(0, count - 1)
    if special == 1:
        options.shrinkAxisMask, strides[place] = 1 << place, 1
    elif special == 2:
        options.newAxisMask = 1 << place
    elif special == 3:
        options.ellipsisMask, shape = 1 << place, [*shape[:place], 2, *shape[place:]]
    elif special == 4:
        begins = Given(np.array(begins, np.int32))
    return case([d.given(shape), begins, stops, strides], options)


def gather(d):
    shape = d.shape(2)
    if d.flag():
        indices = d.integers([shape[0], 3], 0, shape[1] - 1)
        return case([d.given(shape), indices], schema.GatherOptionsT(1, batchDims=1))
    axis = d.axis(len(shape))
    indices = d.integers(d.shape(1, 2), 0, shape[axis] - 1)
    return case([d.given(shape), indices], schema.GatherOptionsT(axis))


def with_axis(make, extra=0):
    def with_one(d):
        shape = d.shape(2 - extra, 4 - extra)
        return make(d, shape, d.axis(len(shape) + extra))

    return with_one


def split(d, shape, axis):
    shape[axis] *= 3
    return case([np.int32(axis), d.given(shape)], schema.SplitOptionsT(3), [np.float32] * 3)


def split_by_sizes(d, shape, axis):
    sizes = [1, -1 if d.flag() else shape[axis] - 1]
    return case([d.given(shape), sizes, np.int32(axis)], schema.SplitVOptionsT(2), [np.float32] * 2)


def select(d):
    shape = d.shape(2)
    return case([d.booleans(shape if d.flag() else shape[:1]), d.given(shape), d.given(shape)])


def select_v2(d):
    left, right = d.broadcast()
    return case([d.booleans(left), d.given(right), d.given([1])])


def update_slice(d):
    shape = d.shape()
    part = [d.number(1, n) for n in shape]
    return case([d.given(shape), d.given(part), d.integers([len(shape)], -1, 5)])


def prelu(d):
    shape = d.image()
    return case([d.given(shape), d.floats([1, 1, shape[-1]])])


def space_to_batch(d):
    amounts = np.array([[1, 1], [0, 2]], np.int32)
    return case([d.given([d.number(1, 2), 2 * d.number(1, 4), 7, 2]), [2, 3], amounts])


def batch_to_space(d):
    crops = d.integers([2, 2], 0, 1).array
    return case([d.given([6 * d.number(1, 2), d.number(2, 4), 3, 2]), [2, 3], crops])


def cast(d):
    if d.flag():
        return case([d.given()], results=[np.int32])
    return case([d.booleans(d.shape()) if d.flag() else d.integers(d.shape(), -9, 9)])


UNARY = (
    "ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOGISTIC LOG_SOFTMAX NEG RELU RELU6 RELU_0_TO_1 "
    "RELU_N1_TO_1 ROUND SIGN SIN SQUARE TANH ZEROS_LIKE"
)
COMPARISONS = "EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL"

CASES = {
    **dict.fromkeys(UNARY.split(), unary),
    **dict.fromkeys(COMPARISONS.split(), comparison),
    **dict.fromkeys(("LOG", "RSQRT", "SQRT"), of_positive),
    **dict.fromkeys(("MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"), binary),
    **dict.fromkeys(("LOGICAL_AND", "LOGICAL_OR"), logical),
    **dict.fromkeys(("FLOOR_DIV", "FLOOR_MOD"), floored),
    **dict.fromkeys(("MEAN", "REDUCE_MAX", "REDUCE_MIN", "SUM"), reduction()),
    **dict.fromkeys(("REDUCE_ALL", "REDUCE_ANY"), reduction(bool)),
    **dict.fromkeys(("AVERAGE_POOL_2D", "MAX_POOL_2D"), pool),
    "ADD": arithmetic(schema.AddOptionsT),
    "ADD_N": same_shapes(3),
    "ARG_MAX": position(schema.ArgMaxOptionsT),
    "ARG_MIN": position(schema.ArgMinOptionsT),
    "ATAN2": same_shapes(2),
    "BATCH_MATMUL": batch_matmul,
    "BATCH_TO_SPACE_ND": batch_to_space,
    "BITWISE_XOR": lambda d: case(
        [d.integers(s, -99, 99) for s in d.broadcast()], None, [np.int32]
    ),
    "BROADCAST_TO": lambda d: case([d.given([3, 1]), [d.number(1, 3), 3, d.number(1, 4)]]),
    "CAST": cast,
    "CONCATENATION": concatenation,
    "CONV_2D": convolution,
    "CONV_3D": convolution_3d,
    "CUMSUM": with_axis(
        lambda d, shape, axis: case(
            [d.given(shape), np.int32(axis)], schema.CumsumOptionsT(d.flag(), d.flag())
        )
    ),
    "DEPTHWISE_CONV_2D": depthwise,
    "DEPTH_TO_SPACE": blocks(schema.DepthToSpaceOptionsT, to_space=True),
    "DEQUANTIZE": lambda d: case([Given(d.given().array.astype(np.float16))]),
    "DIV": arithmetic(schema.DivOptionsT),
    "DYNAMIC_UPDATE_SLICE": update_slice,
    "EMBEDDING_LOOKUP": lambda d: case([d.integers([5], 0, 6), d.floats([7, *d.shape(1, 2)])]),
    "EXPAND_DIMS": with_axis(lambda d, shape, axis: case([d.given(shape), np.int32(axis)]), 1),
    "FILL": lambda d: case([d.shape(), d.given([])]),
    "FULLY_CONNECTED": fully_connected,
    "GATHER": gather,
    "GATHER_ND": lambda d: case([d.given(d.shape(2)), d.integers([3, d.number(1, 2)], 0, 1)]),
    "GELU": lambda d: case([d.given()], schema.GeluOptionsT(d.flag())),
    "L2_NORMALIZATION": lambda d: case([d.given()], schema.L2NormOptionsT()),
    "LEAKY_RELU": lambda d: case([d.given()], schema.LeakyReluOptionsT(d.random.random())),
    "LOCAL_RESPONSE_NORMALIZATION": lambda d: case(
        [d.given(d.image())],
        schema.LocalResponseNormalizationOptionsT(d.number(1, 3), 2, 0.3, 0.75),
    ),
    "LOGICAL_NOT": lambda d: case([d.booleans(d.shape())], results=[bool]),
    "MIRROR_PAD": pad(mirrors=True),
    "MUL": arithmetic(schema.MulOptionsT),
    "ONE_HOT": lambda d: case(
        [d.integers([2, 3], -1, 4), np.int32(4), np.float32(2), np.float32(-1)],
        schema.OneHotOptionsT(d.number(-1, 2)),
    ),
    "PACK": with_axis(
        lambda d, shape, axis: case([d.given(shape), d.given(shape)], schema.PackOptionsT(2, axis)),
        1,
    ),
    "PAD": pad(),
    "PADV2": pad(has_value=True),
    "POW": lambda d: case([d.positive(), d.floats([1])]),
    "PRELU": prelu,
    "RANGE": lambda d: case(
        [d.integers([], -3, 3), np.int32(9), np.int32(d.number(1, 3))], results=[np.int32]
    ),
    "REDUCE_PROD": lambda d: case([d.given([3, 4]), [d.axis(2)]], schema.ReducerOptionsT(d.flag())),
    "RESHAPE": reshape,
    "RESIZE_BILINEAR": resize(schema.ResizeBilinearOptionsT),
    "RESIZE_NEAREST_NEIGHBOR": resize(schema.ResizeNearestNeighborOptionsT),
    "REVERSE_V2": with_axis(lambda d, shape, axis: case([d.given(shape), [axis]])),
    "SELECT": select,
    "SELECT_V2": select_v2,
    "SHAPE": lambda d: case([d.given()], schema.ShapeOptionsT(schema.TensorType.INT32), [np.int32]),
    "SLICE": slice_,
    "SOFTMAX": lambda d: case([d.given()], schema.SoftmaxOptionsT(d.number(1, 4) / 2)),
    "SPACE_TO_BATCH_ND": space_to_batch,
    "SPACE_TO_DEPTH": blocks(schema.SpaceToDepthOptionsT, to_space=False),
    "SPLIT": with_axis(split),
    "SPLIT_V": with_axis(split_by_sizes),
    "SQUEEZE": lambda d: case(
        [d.given([1, 3, 1, 2])], schema.SqueezeOptionsT([-2, 0][: d.number(0, 2)])
    ),
    "STRIDED_SLICE": strided_slice,
    "SUB": arithmetic(schema.SubOptionsT),
    "TILE": lambda d: case([d.given(d.shape(3, 3)), [d.number(1, 3) for _ in range(3)]]),
    "TOPK_V2": lambda d: case([d.given(), np.int32(d.number(1, 2))], None, [np.float32, np.int32]),
    "TRANSPOSE": transpose,
    "TRANSPOSE_CONV": transposed_convolution,
    "UNPACK": with_axis(
        lambda d, shape, axis: case(
            [d.given(shape)], schema.UnpackOptionsT(shape[axis], axis), [np.float32] * shape[axis]
        )
    ),
}


def alone(kind, seed, shapes=None):
    """The file and its inputs. Without `shapes`, the file does not state those of its results."""
    operands, options, dtypes = CASES[kind](Draw([seed, *kind.encode()]))
    net, inputs = Net(), {}
    for position, operand in enumerate(operands):
        if isinstance(operand, Given):
            inputs[f"x{position}"] = np.asarray(operand.array)
            operands[position] = net.input(f"x{position}", operand.array.shape, operand.array.dtype)
    results = [net.tensor(f"y{i}", shapes[i] if shapes else [], x) for i, x in enumerate(dtypes)]
    net.operator(kind, operands, results, options)
    return net.finish(*results), inputs
