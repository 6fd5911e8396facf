"""BDSLRSR: minimise ‖Z‖* + λ‖C‖₂,₁ subject to X = DZ + C; a pixel scores its column of C.

The nuclear norm is the least of (‖L‖² + ‖R‖²) / 2 over Z = LR. For a fixed L each pixel has a
problem of its own, whose answer has a closed form. With λ(DL)(DL)ᵀ = U diag(k) Uᵀ and a = Uᵀx,
the score e = ‖c‖ solves

    Σ aᵢ² / (e + kᵢ)² = 1.

For a fixed R, L is a ridge regression. Alternating between them reaches the optimum that ADMM
does, in a few thin products. Once L is known it scores any pixel, so the method can stream.
"""

import numpy as np

from prismd.messages import Array
from prismd.pipeline.jit import kernel
from prismd.pipeline.spectral.methods.clusters import (
    Scorer,
    k_means,
    principal_atoms,
    squared_lengths,
)

WEIGHT = 2.0
"""λ√pixels. The nuclear norm grows with the root of the pixel count, and ‖C‖₂,₁ with the count."""
ROUNDS = 10
NEGLIGIBLE = 1e-3
"""An axis whose k is under this share of the median score explains nothing, and is dropped."""
FLOOR = 1e-5
"""Smaller scores are float32 rounding."""


def bdslrsr(pixels: Array, clusters: int = 8, components: int = 20) -> Scorer:
    atoms = principal_atoms(k_means(pixels, clusters), components)
    return solve(pixels, atoms, WEIGHT / len(pixels) ** 0.5)


def solve(pixels: Array, atoms: Array, weight: float) -> Scorer:
    """The optimum for float32 (pixels, bands), the dictionary (atoms, bands) and λ.

    It works on the dictionary's own axes, where D is the diagonal `strengths`.
    """
    _, strengths, span = np.linalg.svd(atoms, full_matrices=False)
    inside, beyond = _split(pixels, span.astype(np.float32))
    strengths = strengths[:, None]
    left = _balanced(np.diagflat(strengths / (strengths**2 + 1e-2)), inside.astype(float))
    least = 0.0
    for _ in range(ROUNDS):
        axes, gains, _ = np.linalg.svd(strengths * left, full_matrices=False)
        rank = max(1, np.count_nonzero(weight * gains**2 > least))
        axes, gains = axes[:, :rank].T, gains[:rank, None]
        slack = (weight * gains**2).astype(np.float32)
        along, outside = _split(inside.T, axes.astype(np.float32))
        scores = _residual_lengths(along, outside + beyond, slack[:, 0])
        least = NEGLIGIBLE * float(np.median(scores))
        right = (weight * gains).astype(np.float32) * along / (scores + slack)
        left = _balanced(_regress(inside, strengths, right, weight / scores), right)
    on_bands = (axes @ span).astype(np.float32)
    return lambda pixels: _residual_lengths(*_split(pixels, on_bands), slack[:, 0])


def _regress(inside: Array, strengths: Array, right: Array, weights: Array) -> Array:
    """The L that minimises ‖L‖² + Σ weight · ‖x − DLr‖²."""
    exact = right * np.sqrt(weights, dtype=float)
    energies, turn = np.linalg.eigh(exact @ exact.T)
    pull = strengths * (inside @ (right * weights).T)
    return np.asarray(pull @ turn / (1 + strengths**2 * energies.clip(0)) @ turn.T)


def _balanced(left: Array, right: Array) -> Array:
    """The L with LLᵀ = √(ZZᵀ) for Z = left · right, at which the bound on ‖Z‖* is tight."""
    basis, upper = np.linalg.qr(left)
    energies, axes = np.linalg.eigh(upper @ (right @ right.T) @ upper.T)
    return np.asarray(basis @ axes * energies.clip(0) ** 0.25)


def _split(pixels: Array, axes: Array) -> tuple[Array, Array]:
    """The coordinates (axes, pixels) on orthonormal axes, and the energy outside them."""
    along = axes @ pixels.T
    left = axes.T @ along
    left -= pixels.T
    return along, squared_lengths(left.T)


@kernel
def _residual_lengths(along: Array, outside: Array, slack: Array) -> Array:
    """Each e (k is `slack`), by Newton's method on the sum's nearly linear inverse root."""
    count, tiny = len(outside), np.float32(FLOOR)
    lengths = np.empty(count, np.float32)
    sums, slopes = np.empty(count, np.float32), np.empty(count, np.float32)
    for s in range(count):
        lengths[s] = max(np.sqrt(outside[s]), tiny)
    for _ in range(8):
        for s in range(count):
            sums[s] = outside[s] / (lengths[s] * lengths[s])
            slopes[s] = sums[s] / lengths[s] + tiny
        for i in range(len(slack)):
            row, k = along[i], slack[i]
            for s in range(count):
                inverse = np.float32(1) / (lengths[s] + k)
                term = (row[s] * inverse) * (row[s] * inverse)
                sums[s] += term
                slopes[s] += term * inverse
        for s in range(count):
            step = (np.sqrt(sums[s]) - np.float32(1)) * (sums[s] / slopes[s])
            lengths[s] = max(lengths[s] + step, tiny)
    return lengths
