"""A model with a dynamic batch, and a target that is wrong on only one of its samples."""

import numpy as np

from networks import Faulty, build, noise, weights

MODEL = build(
    "g (float[n,8] x) => (float[n,6] y) { m = MatMul(x, w) y = Tanh(m) }", w=weights(8, 6)
)


def samples(count, odd=None):
    return [{"x": noise(1 + i % 3, 8, seed=i) * (100 if i == odd else 1)} for i in range(count)]


def wrong_when_large():
    return Faulty("MatMul", lambda y: np.where(np.abs(y) > 30, -y, y))
