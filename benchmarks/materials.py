"""How well materials are found: on simulated grassland, in empty scenes and in real images.

    python -m benchmarks.materials grassland | empty | real FOLDER | picked FOLDER

FOLDER has a folder for each scene, with the colour images 000.png, 045.png, 090.png and 135.png.
Nothing was chosen or tuned on the seeds used here, but `closeness` was designed on those scenes.
"""

import logging
import sys
from collections import defaultdict
from itertools import product
from pathlib import Path

import cv2
import numpy as np

import prismd
from prismd.evaluation.metrics import Curve, Truth
from prismd.pipeline.materials.bands import Sweep, band_distances
from prismd.sim.camouflage import TARGETS, laboratory
from prismd.sim.grassland import Grassland
from tests.pipeline.materials import real_scenes
from tests.pipeline.materials.reference import ANGLES, SWEEP_NM, images_of, laboratory_prior

FIRST_SEED, SCENES, EMPTY_SCENES = 1_000, 6, 200
BORDER = np.s_[..., 8:-8, 8:-8]
"""Shake takes the edges out of some frames."""
EVEN_NM = [450, 530, 610, 690]
INPUTS = {"spectral": slice(0, -3), "polarimetric": slice(-3, None), "concatenated": slice(None)}
ABLATIONS = {
    "dual branch": {"dual_branch": False},
    "cascade": {"layers": 1},
    "ensemble": {"members": 1},
    "cross guidance": {"cross_guidance": 0},
    "background suppression": {"background_suppression": 0},
    "local consistency": {"local_gain": 0, "local_penalty": 0},
    "orthogonal complement": {"orthogonal_complement": 0},
    "reliability gate": {"reliability_gate": False},
    "t-OTSU": {"min_threshold": 0},
}


def f1_of(mask, truth):
    marked = mask & (truth.target | truth.background)
    return 2 * (marked & truth.target).sum() / (marked.sum() + truth.target.sum())


class Table:
    """Means over scenes and materials."""

    def __init__(self):
        self.rows, self.objects = defaultdict(list), defaultdict(lambda: np.zeros(3, int))

    def add(self, name, truth, score, mask=None):
        curve = Curve.of(score, truth)
        own = np.nan if mask is None else f1_of(mask, truth)
        self.rows[name].append((curve.auc, curve.at_best_f1()[0], own))

    def find(self, name, truth, images, target, **options):
        (found,) = prismd.find_materials(images, {name: target}, **options).values()
        self.add(name, truth, found.score, found.mask)
        hits = [truth.objects[int(each.y), int(each.x)] for each in found.detections]
        self.objects[name] += len(set(hits) - {0}), truth.objects.max(), hits.count(0)

    def compare(self, truth, images, target, inputs):
        self.find("closeness", truth, images, target)
        self.find("SPDB-ECEM", truth, images, target, method="spdb-ecem")
        self.find("SPDB-ECEM, no absolute test", truth, images, target, **published())
        for name in inputs:
            cube = np.dstack(list(images[INPUTS[name]]))
            for method in "cem", "mf", "osp", "hcem", "ecem":
                score = prismd.detect(cube, target[INPUTS[name]], method=method).score
                self.add(f"{method}, {name}", truth, score)
                if (method, name) == ("cem", "concatenated"):
                    smooth = cv2.GaussianBlur(np.nan_to_num(score), (0, 0), 2.5)
                    self.add("cem, concatenated, smoothed", truth, smooth)

    def show(self):
        print(f"{'':44}   AUC  best F1  own F1  objects found, of, false")
        for name, rows in self.rows.items():
            auc, best, own = np.mean(rows, 0)
            print(f"{name:44}{auc:.4f}   {best:.3f}   {own:5.3f}  {self.objects.get(name, '')}")


def published(**changes):
    return {"method": "spdb-ecem", "min_closeness": 0, "spdb": changes}


def plans():
    """Each material's prior and DPC bands, from a sweep of a scene of its own, and their union."""
    ground = images_of(Grassland(seed=FIRST_SEED - 1).build(), SWEEP_NM)[:-3]
    sweep = Sweep(np.array([*SWEEP_NM, 700]), *band_distances(ground.swapaxes(0, 1)))
    priors = {name: laboratory_prior(name) for name in TARGETS}
    bands = {name: sweep.bands_for(prior, 4) for name, prior in priors.items()}
    print(bands)
    return priors, bands, sorted({nm for each in bands.values() for nm in each} - {700})


def chosen(images, taken_nm, prior, bands_nm):
    planes = [[*taken_nm, 700].index(nm) for nm in bands_nm] + [-3, -2, -1]
    return images[planes], prior.vector(bands_nm, 700)


def grassland():
    (priors, bands, union), table = plans(), Table()
    taken = sorted({*union, *EVEN_NM})
    for seed in range(FIRST_SEED, FIRST_SEED + SCENES):
        view = Grassland(seed=seed).build()
        scene = images_of(view, taken)[BORDER]
        for number, (name, prior) in enumerate(priors.items(), 1):
            truth = Truth.of(view.truth[BORDER] == number)
            images, target = chosen(scene, taken, prior, bands[name])
            table.compare(truth, images, target, INPUTS)
            for part, changes in ABLATIONS.items():
                table.find(
                    f"SPDB-ECEM without {part}", truth, images, target, **published(**changes)
                )
            table.find(
                "SPDB-ECEM without DPC", truth, *chosen(scene, taken, prior, EVEN_NM), **published()
            )
            table.find(
                "closeness, all bands of the plan",
                truth,
                *chosen(scene, taken, prior, [*union, 700]),
            )
    table.show()


def empty():
    """Every scene is searched for all three materials. `spdb-ecem` reports no more than this."""
    (priors, bands, union), counts = plans(), defaultdict(int)
    for seed in range(2 * FIRST_SEED, 2 * FIRST_SEED + EMPTY_SCENES):
        scene = images_of(Grassland(seed=seed, targets=()).build(), union)
        for name, prior in priors.items():
            for plan, bands_nm in ("four bands", bands[name]), ("all bands", [*union, 700]):
                images, target = chosen(scene, union, prior, bands_nm)
                found = prismd.find_materials(images, {name: target})[name]
                counts[plan] += len(found.detections)
                counts["not examined"] += not found.examined
    print(f"detections in {EMPTY_SCENES} empty scenes:", dict(counts))


def real(folder):
    """Six discs of a material, each covering 70 to 100% of its pixels, in each colour scene.

    The bands are R, G and B, scaled to a mean reflectance of 0.1; polarisation is green's.
    """
    table, rng, false = Table(), np.random.default_rng(3 * FIRST_SEED), []
    twice = np.deg2rad(2 * np.array(ANGLES))[:, None]

    for scene in sorted(path.parent for path in Path(folder).glob("*/000.png")):
        counts = np.array([cv2.imread(str(scene / f"{a:03}.png"))[..., ::-1] for a in ANGLES], "f4")
        step = 0.1 / counts.mean()
        ground = np.where(counts < 255, counts * step, np.float32(np.nan))
        rows, columns = ground.shape[1:3]
        for name, surface in TARGETS.items():
            s0, s1, s2 = laboratory(surface, np.array([630.0, 550.0, 460.0]))
            target = np.r_[s0, np.array([s1[1], s2[1], np.hypot(s1, s2)[1]]) / s0[1]]
            mixed, mask = ground.copy(), np.zeros((rows, columns), bool)
            for cell in range(6):
                y, x = (np.array(divmod(cell, 3)) + rng.uniform(0.2, 0.8, 2)) * (
                    rows / 2,
                    columns / 3,
                )
                disc = np.hypot(
                    *np.ogrid[-y : rows - y - 0.5, -x : columns - x - 0.5]
                ) < rng.uniform(14, 30)
                turned, fill = twice + rng.normal(0, 0.3), rng.uniform(0.7, 1)
                polarised = rng.lognormal(0, 0.2) * (s1 * np.cos(turned) + s2 * np.sin(turned))
                piece = (rng.lognormal(0, 0.2) * (s0 + polarised))[:, None]
                piece = piece + rng.normal(0, step, mixed[:, disc].shape)
                mixed[:, disc] = fill * piece + (1 - fill) * counts[:, disc] * step
                mask |= disc
            table.compare(Truth.of(mask), real_scenes.images_of(mixed), target, ["concatenated"])
            false.append(
                len(
                    prismd.find_materials(real_scenes.images_of(ground), {name: target})[
                        name
                    ].detections
                )
            )
    table.show()
    print("closeness on the untouched scenes, detections for each scene and material:", false)


def picked(folder):
    """The scenes' own materials, each with priors from three places, against the RGB angle.

    Small objects are the scenes shrunk, and discs of one scene's materials set into the other.
    """
    rng, rows, sources = np.random.default_rng(4 * FIRST_SEED), defaultdict(list), {}
    scenes = {name: real_scenes.analysed(Path(folder) / name) for name in real_scenes.OUTLINES}

    def compare(row, images, target, truth):
        found = prismd.find_materials(images, {"": target})[""]
        scores = found.score, *(real_scenes.colour_angle(images, target, px) for px in (0, 1, 2.5))
        places = [(int(each.y), int(each.x)) for each in found.detections]
        hits = {truth.objects[at] for at in places} - {0}
        counts = len(hits), sum(truth.background[at] for at in places)
        rows[row].append([*(Curve.of(each, truth).average_precision for each in scores), *counts])

    for scene, analysed in scenes.items():
        sizes = {
            factor: real_scenes.images_of(
                np.array([real_scenes.shrink(x, factor) for x in analysed])
            )
            for factor in (1, 4, 10)
        }
        for name in real_scenes.OUTLINES[scene]:
            inner = real_scenes.truth_of(scene, name, sizes[1]).target.view("u1")
            places = np.argwhere(cv2.erode(inner, np.ones((21, 21)), borderValue=0))
            targets = [real_scenes.prior_at(analysed, *at) for at in rng.choice(places, 3)]
            sources[scene, name] = places, targets[0]
            for factor, images in sizes.items():
                truth = real_scenes.truth_of(scene, name, images, factor)
                for target in targets:
                    compare(f"shrunk {factor} times", images, target, truth)
            rows[name] = rows["shrunk 1 times"][-3:]
    for size, (scene, name) in product((4, 6, 10), sources):
        (places, target), (host,) = sources[scene, name], scenes.keys() - {scene}
        mixed = scenes[host][:, -540:, :720].copy()
        mask = np.zeros(mixed.shape[1:3], bool)
        disc = np.nonzero(np.hypot(*np.mgrid[:size, :size] - (size - 1) / 2) <= size / 2)
        for cell, (y, x) in enumerate(rng.choice(places, 4)):
            at = disc[0] + rng.integers(20, 500), disc[1] + 180 * cell + rng.integers(20, 150)
            mixed[:, *at], mask[at] = scenes[scene][:, disc[0] + y, disc[1] + x], True
        images = real_scenes.images_of(mixed)
        compare(f"four discs of {size} px", images, target, Truth.of(mask, margin=1))
    print(f"{'':22}AP: closeness, angle blurred by 0, 1, 2.5 px; a search's objects found, false")
    for name, values in rows.items():
        print(f"{name:22}", *(f"{each:7.3f}" for each in np.mean(values, 0)))


if __name__ == "__main__":
    logging.getLogger("prismd").setLevel(logging.ERROR)  # every scene has some masked pixels
    {"grassland": grassland, "empty": empty, "real": real, "picked": picked}[sys.argv[1]](
        *sys.argv[2:]
    )
