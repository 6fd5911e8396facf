"""SR and LRASR: what is left of a pixel after coding it with typical pixels of the ground."""

import numpy as np

from prismd.messages import Array
from prismd.pipeline.jit import kernel
from prismd.pipeline.spectral.methods.clusters import (
    Scorer,
    k_means,
    squared_lengths,
    typical_atoms,
)

CLUSTERS = 15
ATOMS_EACH = 20
SPARSITY = 5
"""How many atoms SR may use for one pixel."""

BETA = LAMBDA = 0.1
REFERENCE_PIXELS = 10_000
"""β and λ hold for so many pixels; for any other number they follow its inverse root."""
FITTED_PIXELS = 2_048
ROUNDS, STEPS_A_ROUND, SCORING_STEPS = 30, 8, 50
BLUR = 3, 0.1
"""Added to W at first and at last. Without it, an axis that once empties never fills again."""
DATA_PENALTY, CODE_PENALTY, RELAXATION = 1.0, 4.0, 1.7


def _dictionary(pixels: Array) -> Array:
    return typical_atoms(k_means(pixels, CLUSTERS), ATOMS_EACH)


def sr(pixels: Array) -> Scorer:
    atoms = _dictionary(pixels)
    return pursuit(atoms, max(1, min(SPARSITY, pixels.shape[1] // 3)))


def pursuit(atoms: Array, sparsity: int) -> Scorer:
    """The length of the residual after orthogonal matching pursuit."""
    units = atoms / np.linalg.norm(atoms.astype(float), axis=1, keepdims=True)
    gram = units @ units.T

    def score(pixels: Array) -> Array:
        exact = pixels.astype(float)  # the residual is a small difference of large energies
        return _pursue(exact @ units.T, squared_lengths(exact), gram, sparsity)

    return score


@kernel
def _pursue(overlaps: Array, energies: Array, gram: Array, sparsity: int) -> Array:
    """Works on each atom's overlap with the residual, and with the orthonormalised choices."""
    count, atoms = overlaps.shape
    lengths, chosen = np.empty(count, np.float32), np.empty((sparsity, atoms))
    for pixel in range(count):
        overlap, energy = overlaps[pixel], energies[pixel]
        for k in range(sparsity):
            best, most = 0, 0.0
            for j in range(atoms):
                if abs(overlap[j]) > most:
                    best, most = j, abs(overlap[j])
            new, row = chosen[k], gram[best]
            for j in range(atoms):
                new[j] = row[j]
            for i in range(k):
                earlier = chosen[i]
                share = earlier[best]
                for j in range(atoms):
                    new[j] -= share * earlier[j]
            if new[best] < 1e-12:
                break
            scale = 1 / np.sqrt(new[best])
            taken = overlap[best] * scale
            energy -= taken * taken
            for j in range(atoms):
                new[j] *= scale
                overlap[j] -= taken * new[j]
        lengths[pixel] = np.sqrt(max(energy, 0.0))
    return lengths


def lrasr(pixels: Array) -> Scorer:
    return solve(pixels[:FITTED_PIXELS], _dictionary(pixels), REFERENCE_PIXELS)


def solve(pixels: Array, atoms: Array, reference_pixels: int) -> Scorer:
    """Minimise ‖S‖* + β‖S‖₁ + λ‖E‖₂,₁ subject to X = DS + E; a pixel scores its column of E.

    The nuclear norm is the least of (tr SᵀW⁻¹S + tr W) / 2, reached at W = √(SSᵀ). A fixed W
    leaves each pixel a problem of its own, which ADMM solves.
    """
    coder, (aim, duals) = _Coder(atoms, np.eye(len(atoms))), _start(pixels, len(atoms))
    for done, blur in enumerate(np.geomspace(*BLUR, ROUNDS)):
        codes = coder.advance(pixels, (aim, duals), STEPS_A_ROUND)[:, : len(atoms)].astype(float)
        used = (aim + duals)[:, : len(atoms)].any(0)
        if done >= ROUNDS // 3 and used.any():  # most atoms end up unused, and only cost time
            atoms, codes, kept = atoms[used], codes[:, used], np.r_[used, [True] * pixels.shape[1]]
            aim, duals = aim.compress(kept, 1), duals.compress(kept, 1)
        energies, axes = np.linalg.eigh(codes.T @ codes * (reference_pixels / len(codes)))
        coder = _Coder(atoms, axes / np.sqrt(energies + blur**2) @ axes.T)

    def score(pixels: Array) -> Array:
        fitted = coder.advance(pixels, _start(pixels, len(atoms)), SCORING_STEPS)[:, len(atoms) :]
        return np.sqrt(squared_lengths(pixels - fitted))

    return score


def _start(pixels: Array, atoms: int) -> tuple[Array, Array]:
    """ADMM's aim for [s, Ds], which is its copy of them less the duals, and those duals."""
    aim = np.zeros((len(pixels), atoms + pixels.shape[1]), np.float32)
    aim[:, atoms:] = pixels
    return aim, np.zeros_like(aim)


class _Coder:
    """ADMM for sᵀW⁻¹s / 2 + β‖s‖₁ + λ‖x − Ds‖."""

    def __init__(self, atoms: Array, inverse: Array) -> None:
        self._atoms = atoms
        both = np.c_[np.eye(len(atoms)), atoms]
        pulls = both * np.repeat([CODE_PENALTY, DATA_PENALTY], atoms.shape)
        self._to_codes = np.linalg.solve(inverse + pulls @ both.T, pulls).T.astype(np.float32)

    def advance(self, pixels: Array, state: tuple[Array, Array], steps: int) -> Array:
        """Update `state`, and return [s, Ds] for each pixel."""
        pixels, (aim, duals), count = np.array(pixels, order="C"), state, len(self._atoms)
        found = np.empty_like(aim)
        for _ in range(steps):
            np.matmul(aim, self._to_codes, out=found[:, :count])
            np.matmul(found[:, :count], self._atoms, out=found[:, count:])
            _shrink(found, pixels, aim, duals)
        return found


@kernel
def _shrink(found: Array, pixels: Array, aim: Array, duals: Array) -> None:
    """The proximal steps: soft thresholding of each code, and of each residual as a whole."""
    bands = pixels.shape[1]
    atoms = found.shape[1] - bands
    relax, limit = np.float32(RELAXATION), np.float32(BETA / CODE_PENALTY)
    for pixel in range(len(pixels)):
        new, goal, dual, x = found[pixel], aim[pixel], duals[pixel], pixels[pixel]
        for j in range(atoms + bands):
            goal[j] += relax * (new[j] - goal[j] - dual[j]) + dual[j] + dual[j]
        for j in range(atoms):
            dual[j] = min(max(goal[j], -limit), limit)
        energy, fit, fit_dual = np.float32(0), goal[atoms:], dual[atoms:]
        for j in range(bands):
            energy += (fit[j] - x[j]) * (fit[j] - x[j])
        share = np.float32(min(1.0, LAMBDA / DATA_PENALTY / np.sqrt(energy + 1e-30)))
        for j in range(bands):
            fit_dual[j] = share * (fit[j] - x[j])
        for j in range(atoms + bands):
            goal[j] -= dual[j] + dual[j]
