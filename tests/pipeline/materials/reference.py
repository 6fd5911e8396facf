"""Plain numpy twins of the kernels, and the grassland as the stages see it."""

import numpy as np
from scipy import ndimage

from prismd.messages import Frame, Optics, Sensor
from prismd.pipeline.materials.captures import prior_of
from prismd.pipeline.materials.stage import features
from prismd.pipeline.polarimetry.stage import StokesSettings, StokesStage
from prismd.pipeline.registration.stage import Register, RegisterStage
from prismd.pipeline.stage import Chain
from prismd.sim.grassland import Grassland, white_counts
from prismd.sim.scene import Shot

ANGLES = (0, 45, 90, 135)
SWEEP_NM = tuple(range(450, 700, 10))
REFLECTANCE = Sensor(layout="image", units="reflectance")


def cycle(view, bands_nm):
    """Calibrated frames of those bands, then of four angles at 700 nm."""
    steps = [(nm, 0) for nm in bands_nm] + [(700, angle) for angle in ANGLES]
    for step, (nm, angle) in enumerate(steps):
        counts = view.render(Shot(frame=step, bits=12, wavelength_nm=nm, analyser_deg=angle))
        data = np.where(counts < 4095, counts / white_counts(nm), np.float32(np.nan))
        optics = Optics(wavelength_nm=nm, analyser_deg=angle, cycle=0, step=step, steps=len(steps))
        yield Frame(source="rig", time_ns=0, seq=step, data=data, sensor=REFLECTANCE, optics=optics)


def planes_of(view, bands_nm):
    """The frame that the register and stokes stages make of one cycle."""
    stokes = StokesStage(StokesSettings(planes=("p1", "p2", "dolp")))
    chain = Chain([RegisterStage(Register()), stokes])
    results = [each for frame in cycle(view, bands_nm) for each in chain.process(frame)]
    (planes,) = (each for each in results if isinstance(each, Frame))
    return planes


def images_of(view, bands_nm):
    """(bands…, 700 nm, P1, P2, DoLP)."""
    return np.array(features(planes_of(view, bands_nm)))


def laboratory_prior(material):
    return prior_of(material, cycle(Grassland(sample=material, size=128).build(), SWEEP_NM))


def spdb_ecem(images, target, options):
    """Equations 17 to 28, in the precision of `images`."""
    shape, kind = images.shape[1:], images.dtype
    pixels, target = images.reshape(len(images), -1).copy(), np.array(target)
    level = np.sqrt(np.mean(pixels[:-3] ** 2))
    pixels[:-3] /= level
    target[:-3] /= level
    parts = [slice(0, -3), slice(-3, None)] if options.dual_branch else [slice(None)]
    guidance = [options.self_guidance, options.cross_guidance][: len(parts)]

    def sigmoid(x):
        return 1 / (1 + np.exp(-x.clip(-30, 30)))

    def norm(y):
        low, high = np.percentile(y[:: y.size // 32_768 | 1], [0.5, 99.5]).astype(kind)
        return ((y - low) / (high - low)).clip(0, 1)

    def ensemble(z, correlation, d, loadings):
        solved = np.array(
            [np.linalg.solve(correlation + each * np.eye(len(d)), d) for each in loadings]
        )
        return sigmoid((solved / (solved @ d)[:, None]).astype(kind) @ z).mean(0)

    rng, last, sums, complement = np.random.default_rng(options.seed), [], [0, 0], 0
    for layer in range(1, options.layers + 1):
        loadings = np.exp(rng.uniform(np.log(1e-6), np.log(1e-4), options.members))
        responses, guides = [], [sigmoid(y) for y in last]
        for branch, part in enumerate(parts):
            z, d = pixels[part], target[part]
            if last:
                z = np.vstack([z, *(g * guides[branch - i] for i, g in enumerate(guidance))])
                d = np.r_[d, np.multiply(guidance, sigmoid(np.ones(1)))]
            ground = z @ (1 - last[branch]) / (1 - last[branch]).sum() if last else z.mean(1)
            correlation = z @ z.T / z.shape[1]
            wanted, unwanted = (ensemble(z, correlation, each, loadings) for each in (d, ground))
            y = sigmoid(wanted - options.background_suppression * unwanted)
            mean = local_mean(y.reshape(shape)).ravel()
            responses.append(
                norm(y + options.local_gain * mean - options.local_penalty * abs(y - mean))
            )
        last, share = responses, 2 * layer / options.layers / (options.layers + 1)
        spectral, polar = last[0], last[-1]
        sums = [sums[0] + share * spectral, sums[1] + share * polar]
        complement += share * (polar - polar @ spectral / (spectral @ spectral) * spectral)
    if not options.dual_branch:
        return norm(sums[0]).reshape(shape)
    polar = norm(sums[1] + options.orthogonal_complement * complement)
    trust = norm(pixels[-1]) * polar
    gate = (trust + 1e-6) / (trust + norm(sums[0]) + 2e-6) if options.reliability_gate else 0.5
    return norm((1 - gate) * sums[0] + gate * polar).reshape(shape)


def local_mean(image):
    """Over the part of each 3 × 3 neighbourhood that is inside the image."""
    mean = ndimage.uniform_filter(image, 3, mode="constant")
    mean[[0, -1]] *= 1.5
    mean[:, [0, -1]] *= 1.5
    return mean


def smoothed(planes, valid):
    """Each pixel is the mean of its column, then its row, weighted by the links between; twice."""
    for _ in range(4):
        steps = np.sqrt(np.mean(np.diff(planes, axis=1) ** 2, 0))
        costs = 1 / 12 + (steps - 0.3).clip(0) / 0.5 + 1000 * ~(valid[1:] & valid[:-1])
        along = np.pad(costs.cumsum(0), [(1, 0), (0, 0)])
        weights = np.exp(-abs(along[:, None] - along))
        planes = np.einsum("yzx,kzx->kxy", weights / weights.sum(1, keepdims=True), planes)
        valid = valid.T
    return planes
