"""The published methods written plainly, in float64. Pixels are columns, as in the papers."""

import numpy as np


def correlation(x):
    return x @ x.T / x.shape[1]


def cem(r, d, loading):
    w = np.linalg.solve(r + loading * np.eye(len(r)), d)
    return w / (w @ d)


def osp(x, d, undesired):
    projector = np.eye(len(x)) - undesired @ np.linalg.pinv(undesired)
    return d @ projector @ x / (d @ projector @ d)


def hcem(x, d):
    previous = np.inf
    for _ in range(100):
        y = cem(correlation(x), d, 1e-4) @ x
        if abs(previous - np.mean(y**2)) < 1e-6:
            break
        previous, x = np.mean(y**2), x * (1 - np.exp(-200 * np.maximum(y, 0)))
    return y


def ecem(x, d):
    rng, bands, r, scan = np.random.default_rng(0), len(x), correlation(x), []
    for width in sorted({max(1, round(bands * k / 4)) for k in (1, 2, 3, 4)}):
        for at in range(0, bands - width + 1, 2 if bands > 16 else 1):
            part = slice(at, at + width)
            scan.append(np.zeros(bands))
            scan[-1][part] = cem(r[part, part], d[part], rng.uniform(1e-7, 1e-6))
    x, d = np.array(scan) @ x, np.array(scan) @ d
    for _ in range(10):
        r = correlation(x)
        w = np.mean([cem(r, d, loading) for loading in rng.uniform(1e-7, 1e-6, 6)], 0)
        y = w @ x
        x /= 1 + np.exp(-y)
        d /= 1 + np.exp(-w @ d)
    return y


def spectral_nn(x, w1, b1, beta1, w2, b2, beta2, w3, b3):
    """The log-odds of each row, in torch."""
    from torch.nn.functional import softplus

    for w, b, beta in (w1, b1, beta1), (w2, b2, beta2):
        z = b.addmm(x, w)
        x = z * (softplus(beta * z) / beta).tanh()
    return b3.addmm(x, w3)[:, 0]


def _shrink_singular_values(matrix, by):
    u, s, vt = np.linalg.svd(matrix, full_matrices=False)
    return u * np.maximum(s - by, 0) @ vt


def _shrink_columns(matrix, by):
    return matrix * np.maximum(1 - by / np.maximum(np.linalg.norm(matrix, axis=0), 1e-300), 0)


def low_rank_admm(x, d, weight, beta=0.0, mu=1e-6, growth=1.1, tolerance=1e-8, steps=1000):
    """Column norms of C for min ‖Z‖* + β‖Z‖₁ + weight ‖C‖₂,₁ with X = DZ + C, by inexact ALM."""
    z = np.zeros((d.shape[1], x.shape[1]))
    c, y1, y2, y3 = np.zeros_like(x), np.zeros_like(x), np.zeros_like(z), np.zeros_like(z)
    inverse = np.linalg.inv((2 if beta else 1) * np.eye(len(z)) + d.T @ d)
    for _ in range(steps):
        j = _shrink_singular_values(z + y2 / mu, 1 / mu)
        pull = d.T @ (x - c + y1 / mu) + j - y2 / mu
        if beta:
            sparse = z + y3 / mu - np.clip(z + y3 / mu, -beta / mu, beta / mu)
            pull += sparse - y3 / mu
        z = inverse @ pull
        left = x - d @ z
        c = _shrink_columns(left + y1 / mu, weight / mu)
        y1, y2 = y1 + mu * (left - c), y2 + mu * (z - j)
        if beta:
            y3 = y3 + mu * (z - sparse)
        if max(np.abs(left - c).max(), np.abs(z - j).max()) < tolerance:
            break
        mu *= growth
    return np.linalg.norm(c, axis=0)
