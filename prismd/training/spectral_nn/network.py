"""Training Spectral-NN: two hidden layers of 128 and 64 with PMish, on single spectra.

PMish is z · tanh(softplus(βz) / β), with β learnt. The network is so small that numpy has
trained it before torch would have loaded.
"""

from itertools import pairwise

import numpy as np
import onnx
from onnx.numpy_helper import from_array
from scipy.special import expit

from prismd.messages import Array
from prismd.progress import progress
from prismd.training.spectral_nn.examples import Examples

Slopes = tuple[Array, Array]

HIDDEN = (128, 64)
LEARNING_RATE = 2e-4
BATCH, STEPS_AN_EPOCH = 256, 16
STEEPEST = 60
"""Beyond this βz, the gate is 0 or 1 and the exponential would soon overflow."""

# With β folded into the weights, u is βz and h is β times the layer's output.
_HIDDEN_LAYER = """
    u{n} = Gemm(h{m}, weight{n}, bias{n})
    clipped{n} = Clip(u{n}, lowest, highest)
    exp{n} = Exp(clipped{n})
    sum{n} = Add(exp{n}, one)
    softplus{n} = Log(sum{n})
    soft{n} = Mul(softplus{n}, inverse{n})
    gate{n} = Tanh(soft{n})
    h{n} = Mul(u{n}, gate{n})
"""
_GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
spectral_nn (float[{bands}, pixels] spectra) => (float[pixels] probability, float[pixels] log_odds)
{{
    coordinates = Gemm(axes, spectra, offset)
    h0 = Transpose(coordinates)
    {hidden}
    row = Gemm<transB = 1>(weight3, h2, bias3)
    axis = Constant<value_ints = [0]>()
    log_odds = Squeeze(row, axis)
    probability = Sigmoid(log_odds)
}}
"""


def train(examples: Examples, epochs: int, seed: int) -> list[Array]:
    """Weights, biases and β of each layer in turn, by Adam. The loss weighs both classes alike."""
    rng, targets = np.random.default_rng(seed), len(examples.targets)
    inputs = np.concatenate([examples.targets, examples.decoys, examples.ground]) - examples.centre
    weight = np.float32((len(inputs) - targets) / targets)
    first = []
    for size, units in pairwise((inputs.shape[1], *HIDDEN, 1)):
        first += [*(rng.uniform(-1, 1, shape) / size**0.5 for shape in ((size, units), units)), 1.0]
    del first[-1]
    values = np.concatenate(first, None, dtype=np.float32)
    parts = np.split(values, np.cumsum([np.size(each) for each in first[:-1]]))
    network = [part.reshape(np.shape(each)) for part, each in zip(parts, first, strict=True)]
    mean, square = np.zeros_like(values), np.zeros_like(values)
    with progress("training", epochs * STEPS_AN_EPOCH, "step") as bar:
        for step in range(1, epochs * STEPS_AN_EPOCH + 1):
            batch = rng.integers(len(inputs), size=BATCH)
            slope = np.concatenate(gradient(network, inputs[batch], batch < targets, weight), None)
            mean += 0.1 * (slope - mean)
            square += 0.001 * (slope * slope - square)
            rate = LEARNING_RATE * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
            values -= rate * mean / (np.sqrt(square) + 1e-8)
            bar.update()
    return network


def forward(network: list[Array], x: Array) -> tuple[Array, list[Array], list[Slopes]]:
    """The log-odds, each layer's input, and the slopes of each PMish by z and by β."""
    inputs, slopes = [x], []
    for weights, bias, beta in network[:3], network[3:6]:
        z = inputs[-1] @ weights + bias
        exp = np.exp((beta * z).clip(-STEEPEST, STEEPEST))
        soft, sigmoid = np.log(1 + exp) / beta, exp / (1 + exp)
        gate = np.tanh(soft)
        by_soft = z * (1 - gate * gate)
        slopes.append((gate + by_soft * sigmoid, by_soft * (z * sigmoid - soft) / beta))
        inputs.append(z * gate)
    return inputs[-1] @ network[6] + network[7], inputs, slopes


def gradient(network: list[Array], x: Array, wanted: Array, weight: np.float32) -> list[Array]:
    """Of the mean cross-entropy, in which each `wanted` row counts `weight` times."""
    log_odds, inputs, slopes = forward(network, x)
    chance = expit(log_odds)
    error = np.where(wanted[:, None], weight * (chance - 1), chance) / len(x)
    parts = [inputs[2].T @ error, error.sum(0)]
    for layer in 1, 0:
        back, (by_z, by_beta) = error @ network[3 * layer + 3].T, slopes[layer]
        error = back * by_z
        parts[:0] = inputs[layer].T @ error, error.sum(0), np.vdot(back, by_beta)
    return parts


def to_onnx(network: list[Array], axes: Array, centre: Array) -> onnx.ModelProto:
    """For inputs that are spectra · axes − centre."""
    w1, b1, beta1, w2, b2, beta2, w3, b3 = network
    values = {"axes": axes.T, "offset": -centre[:, None], "one": 1}
    values |= {"lowest": -STEEPEST, "highest": STEEPEST, "weight3": w3.T / beta2, "bias3": b3}
    values |= {"weight1": w1 * beta1, "bias1": b1 * beta1, "inverse1": 1 / beta1}
    values |= {"weight2": w2 * beta2 / beta1, "bias2": b2 * beta2, "inverse2": 1 / beta2}
    hidden = "".join(_HIDDEN_LAYER.format(m=n - 1, n=n) for n in (1, 2))
    model = onnx.parser.parse_model(_GRAPH.format(bands=len(axes), hidden=hidden))
    for name, value in values.items():
        model.graph.initializer.append(from_array(np.array(value, np.float32), name))
    return model
