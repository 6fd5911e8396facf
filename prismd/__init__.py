"""Detections from spectral, polarimetric and dual-band sensor rigs.

Each public name is imported on first use, so that a subscriber never loads numba.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "InputError": "prismd.errors",
    "Pipeline": "prismd.api",
    "calibrate": "prismd.api",
    "detect": "prismd.pipeline.spectral.detect",
    "find_materials": "prismd.pipeline.materials.find",
    "frames": "prismd.daemon.frame_client",
    "open_cube": "prismd.formats.cube",
    "read_spectrum": "prismd.formats.spectrum",
    "register": "prismd.pipeline.registration.shift",
    "run_survey": "prismd.api",
    "stokes": "prismd.pipeline.polarimetry.stokes",
    "subscribe": "prismd.subscriber",
}

__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'prismd' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
