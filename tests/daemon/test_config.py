"""Configs as people save and type them."""

import pytest

from prismd.cli.shipped import copy_config, shipped_config
from prismd.daemon.config import load_rig
from prismd.errors import InputError
from tests.support import every_simulated_source


@pytest.fixture
def config(tmp_path):
    return copy_config(shipped_config("sim-polarisation-camera"), tmp_path / "rig.toml")[0]


@pytest.mark.parametrize(
    ("clean", "typed"),
    [
        ("\n", "\r\n"),
        ("# A simulated", "\ufeff# A simulated"),
        ('kind = "yolo"', 'Kind = "YOLO"'),
        ('layout = "mosaic"', 'LAYOUT = "Mosaic"'),
        ('"dolp", "aolp"', '"DoLP", "AoLP"'),
        ('"models/sim-road.onnx"', r"'models\sim-road.onnx'"),
        ("bits = 12", 'bits = "12"'),
    ],
)
def test_another_spelling_gives_the_same_rig(config, clean, typed):
    rig, text = load_rig(config), config.read_text()
    assert clean in text
    config.write_bytes(text.replace(clean, typed).encode())
    assert load_rig(config) == rig


@pytest.mark.parametrize(
    ("clean", "typed", "cause"),
    [
        ("bits = 12", "bits = 12\nBits = 8", "given twice"),
        ('"yolo"', "“yolo”", "QUOTATION MARK"),
        ("models/", "models\\", "single quotes"),
        ("rate_hz = 5", "rate_hz = 5,5", "line"),
        ("models/", "m" * 300, "no file"),
    ],
)
def test_what_is_ambiguous_is_refused_with_its_cause(config, clean, typed, cause):
    config.write_bytes(config.read_text().replace(clean, typed).encode())
    with pytest.raises(InputError, match=f"rig.toml.*{cause}"):
        load_rig(config)


def test_no_camera_in_a_rig_with_lasers_may_set_its_own_exposure(tmp_path):
    text = every_simulated_source(tmp_path).replace(
        'kind = "camera"', 'kind = "camera"\nauto_exposure = true'
    )
    (config := tmp_path / "rig.toml").write_text(text)
    with pytest.raises(InputError, match="a rig with lasers"):
        load_rig(config)
