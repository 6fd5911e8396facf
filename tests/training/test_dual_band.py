import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from prismd.errors import InputError
from prismd.formats.yolo_dataset import label_file, open_dataset, write_description, write_labels
from prismd.messages import Detection
from prismd.pipeline.dual_band.bins import bins_at
from prismd.pipeline.dual_band.classifier import BinCard, Classifier, ClassifierCard
from prismd.pipeline.dual_band.stage import DualBand, DualBandStage
from prismd.sim.dual_band.block import BAND_RATIO, AcquisitionBlock
from prismd.sim.dual_band.data_set import write_data_set
from prismd.training.dual_band import labelled
from prismd.training.dual_band.graph import save_classifier
from prismd.training.dual_band.search import FAMILIES, FeatureSet, search
from prismd.training.dual_band.trainer import train
from tests.support import prismd

NETWORK = Path(__file__).parents[2] / "configs/models/sim-dual-band-network.onnx"


def samples():
    """Classes 0, 2 and 3 in six blocks, told apart by two features."""
    rng = np.random.default_rng(0)
    classes = np.tile([0, 2, 3], 30)
    features = rng.normal(0, 0.2, (90, 2, 14)).astype(np.float32)
    features[..., 1] += (classes == 2)[:, None]
    features[..., 9] += (classes == 3)[:, None]
    return FeatureSet(features, classes, np.arange(90) // 15)


def test_no_fold_tests_a_block_that_it_was_fitted_on():
    given = samples()
    folds = given.folds(5)
    assert sorted(np.concatenate([test for _, test in folds])) == [*range(90)]
    assert not any(set(given.blocks[fit]) & set(given.blocks[test]) for fit, test in folds)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_onnx_file_answers_as_scikit_learn_does(family, tmp_path):
    given = samples()
    fitted = search(given, np.arange(4) == 0, [family], seconds=0)
    bins = tuple(BinCard(range_m=at, low_m=at, high_m=at + 1) for at in (1, 2))
    card = ClassifierCard(labels=tuple("abcd"), cat_eye=("a",), bins=bins, trained_on="")
    save_classifier(tmp_path / "model.onnx", card, [None, fitted])
    ours = Classifier(tmp_path / "model.onnx").probabilities(given.features, bins[1])
    assert ours == pytest.approx(fitted.probabilities(given.features, 4), abs=1e-4)
    assert (ours.argmax(axis=2) == given.classes[:, None]).mean() > 0.95


def test_a_search_keeps_the_features_that_tell_the_classes_apart(monkeypatch):
    monkeypatch.setattr(f"{search.__module__}.MAX_TRIALS", 12)
    fitted = search(samples(), np.arange(4) == 0, ["logistic", "decision-tree"], seconds=1e9)
    assert fitted.trials == 12
    assert {1, 9} <= {*fitted.columns}


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs")
    write_data_set(folder, 8, bins_at([400]))
    return folder


def test_a_trained_classifier_works_in_its_bin_and_says_where_it_has_no_model(pairs, tmp_path):
    out = tmp_path / "model.onnx"
    options = "--minutes 1e-9 --range 400 --range 900 --family logistic --family decision-tree"
    alone = os.environ | {"PRISMD_THREADS": "1"}
    done = prismd(
        "train", "dual-band", pairs, "--out", out, "--network", NETWORK, *options.split(), env=alone
    )
    assert "400 m: trigger_score" in done.stdout
    report = out.with_suffix(".txt").read_text()
    for part in "predicted by column", "telescope-50mm", "990): no model":
        assert part in report

    within = Classifier(out).card.bins[0]
    assert within.needs == {"ambient": ["true"], "band_ratio": ["set"]}
    dim, stage = (
        AcquisitionBlock(0, 400, 384, gain=0.5),
        DualBand(band_ratio=BAND_RATIO, classifier=out).build(),
    )
    made = [each for frame in dim.frames(0) for each in stage.process(frame)]
    assert {each.label for each in made if isinstance(each, Detection)} == {"unclassified"}

    block, found = AcquisitionBlock(0, 400, 384), {}
    for range_m in 400, 900:
        stage = DualBandStage(DualBand(band_ratio=BAND_RATIO, classifier=out, range_m=range_m))
        made = [each for frame in block.frames(0) for each in stage.process(frame)]
        found[range_m] = [each for each in made if isinstance(each, Detection)]
    assert len({each.label for each in found[400]} & {each.label for each in block.truth(0)}) >= 8
    assert {each.details["reason"] for each in found[900]} == {"the 900 m bin has no model"}


@pytest.mark.parametrize("network", [(), ("--network", NETWORK)])
def test_eval_takes_the_classifier(pairs, tmp_path, network):
    model = NETWORK.with_name("sim-dual-band-classifier.onnx")
    prismd("eval", pairs, "--model", model, "--split", "test", "--out", tmp_path, *network)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert sum(metrics[key] for key in ("right", "wrong class", "unclassified", "missed")) == 50
    assert metrics["right"] >= 45
    assert metrics["map50"] > 0.9
    assert metrics["false cat-eyes"] <= 2


def share_a_block(folder):
    image = next((folder / "images/train").iterdir())
    shutil.copy(image, folder / "images/val")


def leave_two_blocks_labelled(folder):
    for image in sorted((folder / "images/train").iterdir())[4:]:
        label_file(image).unlink()


def misspell_an_optic(folder):
    text = (folder / "data.yaml").read_text()
    (folder / "data.yaml").write_text(text.replace("cat_eye:\n", "cat_eye:\n- lense\n"))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (share_a_block, "move whole blocks"),
        (leave_two_blocks_labelled, "3 blocks"),
        (misspell_an_optic, "'lense' is not among"),
    ],
)
def test_a_faulty_data_set_is_refused_with_the_cause(pairs, tmp_path, spoil, cause):
    spoil(folder := shutil.copytree(pairs, tmp_path / "pairs"))
    with pytest.raises(InputError, match=cause):
        train(open_dataset(folder), tmp_path / "model.onnx", bins_at([400]), 0.01)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_pair_and_its_labels_are_read_back_as_written(tmp_path, dtype):
    planes = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=(2, 30, 50), dtype=dtype)
    image = labelled.pair_file(tmp_path, "train", "yard", 412.3, 7)
    labelled.write_pair(image, planes, labelled.Notes())
    write_labels(image, planes.shape, [[5, 8, 40, 20, 1]])
    write_description(
        tmp_path, ["train"], names=["lens", "sign"], cat_eye=["lens"], **labelled.PAIR_FILES
    )
    read, truth = labelled.read_pair(open_dataset(tmp_path), image)
    assert (read == planes).all()
    assert truth == pytest.approx(np.array([[5, 8, 40, 20, 1]]), abs=1e-3)


@given(
    st.text("ab_1m-. é", min_size=1), st.integers(1, 100_000), st.sampled_from(["", "_png.rf.9f"])
)
def test_block_and_range_survive_in_a_file_s_name(block, range_m, added_by_a_tool):
    image = labelled.pair_file(Path(), "train", block, range_m, 3)
    assert labelled.block_and_range(image.with_stem(image.stem + added_by_a_tool)) == (
        block,
        range_m,
    )


@given(st.text(max_size=30))
def test_any_name_gives_a_range_or_is_refused(name):
    with suppress(InputError):
        assert labelled.block_and_range(Path(f"{name}m_1.png"))[1] >= 0


def test_a_name_without_a_range_is_refused():
    with pytest.raises(InputError, match="must give the block and range"):
        labelled.block_and_range(Path("IMG_0001.png"))
