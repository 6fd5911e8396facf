import math

import numpy as np
import pytest

from prismd.evaluation.mean_ap import evaluate
from prismd.formats.yolo_dataset import open_dataset
from prismd.sim.road import Road, RoadView
from prismd.sim.road_dataset import SHOT, write_dataset
from prismd.sim.road_optics import fresnel
from tests.yolo_models import SHIPPED


def test_reflection_is_four_percent_head_on_and_wholly_polarised_at_brewsters_angle():
    assert fresnel(1.0) == pytest.approx((0.04, 0.04))
    assert fresnel(math.cos(math.atan(1.5))) == pytest.approx((0.1479, 0), abs=1e-4)


def test_the_road_polarises_horizontally_and_fog_weakens_that_but_keeps_the_labels():
    (clear, labels), (fog, same) = (
        RoadView(Road(seed=2, weather=weather)).labelled(SHOT) for weather in ("clear", "fog")
    )
    np.testing.assert_array_equal(labels, same)

    def s1_share(mosaic):
        i0, i90 = mosaic[-39::2, 301:341:2].mean(), mosaic[-40::2, 300:340:2].mean()
        return (i0 - i90) / (i0 + i90)

    assert s1_share(clear) > 2 * abs(s1_share(fog)) and s1_share(clear) > 0.1


def test_the_shipped_model_is_small_says_it_is_simulated_and_works_on_new_roads(tmp_path):
    dataset = open_dataset(write_dataset(tmp_path, {"val": 8, "test": 8}, seed=99))
    assert evaluate(SHIPPED, dataset, dataset.images("val")).map50 > 0.7
    assert evaluate(SHIPPED, dataset, dataset.images("test")).map50 > 0.5
    assert SHIPPED.stat().st_size < 5e6
    assert b"simulation only" in SHIPPED.read_bytes()
