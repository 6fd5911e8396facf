"""The published methods as a user would write them, with numpy, scikit-learn and torch."""

import warnings

import numpy as np
import torch
from sklearn.cluster import KMeans
from sklearn.linear_model import orthogonal_mp_gram

from tests.pipeline.spectral import reference


def columns(cube):
    """float64 (bands, pixels) from 0 to 1. In float32, CEM is wrong by tenths."""
    return np.divide(cube.transpose(2, 0, 1), cube.max(), dtype=float, order="C").reshape(
        cube.shape[2], -1
    )


def osp(cube, target):
    x, d = columns(cube), target / cube.max()
    energies, axes = np.linalg.eigh(x @ x.T)
    background = axes[:, energies.cumsum() > 1e-3 * energies.sum()]
    left = d - background @ (d @ background)
    return left / (left @ d) @ x


def hcem(cube, target):
    return reference.hcem(columns(cube), target / cube.max())


def ecem(cube, target):
    return reference.ecem(columns(cube), target / cube.max())


def _clusters(pixels, count):
    """Each cluster's members, principal axes and squared Mahalanobis distances."""
    labels = KMeans(count, random_state=0).fit_predict(pixels.astype("f4"))
    for label in range(count):
        members = np.flatnonzero(labels == label)
        centred = pixels[members] - pixels[members].mean(0)
        variances, axes = np.linalg.eigh(centred.T @ centred / len(centred))
        whitened = centred @ (axes / np.sqrt(variances.clip(1e-10)))
        yield members, axes, np.einsum("ij,ij->i", whitened, whitened)


def _typical(pixels):
    return np.concatenate([pixels[at[far.argsort()[:20]]] for at, _, far in _clusters(pixels, 15)])


def cbad(cube):
    score = np.empty(cube[..., 0].size)
    for members, _, distances in _clusters(cube.reshape(-1, cube.shape[2]) / cube.max(), 8):
        score[members] = distances
    return score


def sr(cube):
    x = columns(cube)
    atoms = _typical(x.T)
    atoms /= np.linalg.norm(atoms, axis=1, keepdims=True)
    with warnings.catch_warnings(action="ignore"):  # of pixels that are themselves atoms
        codes = orthogonal_mp_gram(atoms @ atoms.T, atoms @ x, n_nonzero_coefs=5)
    return np.linalg.norm(x - atoms.T @ codes, axis=0)


def bdslrsr(cube):
    x = columns(cube)
    atoms = np.concatenate([axes[:, -20:] for _, axes, _ in _clusters(x.T, 8)], 1)
    return reference.low_rank_admm(x, atoms, 2 / x.shape[1] ** 0.5, tolerance=1e-6)


def lrasr(cube):
    x = columns(cube)
    weight = 10 / x.shape[1] ** 0.5
    return reference.low_rank_admm(x, _typical(x.T).T, weight, weight, mu=0.01, tolerance=1e-6)


def spectral_nn(cube):
    """With made-up weights, a few lines at a time so that they stay in the cache."""
    bands, step = cube.shape[2], max(1, 2_048 // cube.shape[1])
    shapes = (bands, 128), 128, (), (128, 64), 64, (), (64, 1), 1
    network = [torch.randn(each) / 10 if each else torch.ones(()) for each in shapes]
    for first in range(0, len(cube), step):
        pixels = np.divide(cube[first : first + step], 1e4, dtype="f4", order="C")
        reference.spectral_nn(torch.from_numpy(pixels.reshape(-1, bands)), *network)


_OPEN = """
import sys, cv2, numpy as np, spectral
header, mask, target, out = sys.argv[1:]
cube = np.asarray(spectral.open_image(header).load())
mask, target = cv2.imread(mask, 0).ravel() > 0, np.loadtxt(target, delimiter=",")[:, 1]
"""

ECEM = f"""{_OPEN}
import tifffile
from tests.pipeline.spectral.reference import ecem
top = cube.max()
score = ecem(np.divide(cube.reshape(-1, len(target)).T, top, dtype=float, order="C"), target / top)
tifffile.imwrite(out + "/peer.tif", score.reshape(cube.shape[:2]).astype("f4"))
"""

EVAL = f"""{_OPEN}
from matplotlib.figure import Figure
from sklearn import metrics
stats = spectral.calc_stats(cube)
scores = dict(
    ace=spectral.ace(cube, target, stats),
    mf=spectral.matched_filter(cube, target, stats),
    sam=-spectral.spectral_angles(cube, target[None]),
)
plots = [Figure((8, 5), dpi=120).add_subplot(xscale=scale) for scale in ("linear", "log")]
for name, score in scores.items():
    precision, recall, _ = metrics.precision_recall_curve(mask, score.ravel())
    rate, found, _ = metrics.roc_curve(mask, score.ravel())
    print(name, -np.diff(recall) @ precision[:-1], metrics.auc(rate, found))
    plots[0].step(recall, precision, label=name)
    plots[1].plot(rate, found, label=name)
for number, axes in enumerate(plots):
    axes.legend()
    axes.figure.savefig(f"{{out}}/peer{{number}}.png")
"""

TRAIN = f"""{_OPEN}
import torch
from tests.pipeline.spectral.reference import spectral_nn
x, y = torch.tensor(cube.reshape(-1, len(target))), torch.tensor(mask).float()
x = (x - x.mean(0)) / x.std(0)
shapes = (len(target), 128), 128, (), (128, 64), 64, (), (64, 1), 1
network = [(torch.randn(s) / 10 if s else torch.ones(())).requires_grad_() for s in shapes]
loss = torch.nn.BCEWithLogitsLoss(pos_weight=(1 - y).sum() / y.sum())
optimiser = torch.optim.Adam(network, 2e-4, fused=True)
for _ in range(50):
    for batch in torch.randperm(len(x)).split(256):
        optimiser.zero_grad()
        loss(spectral_nn(x[batch], *network), y[batch]).backward()
        optimiser.step()
torch.save(network, out + "/peer.pt")
"""
