"""Detections from spectral, polarimetric and dual-band sensor rigs.

Example: prismd demo
"""

JOBS = {
    "Try it without a sensor": ["demo", "simulate-survey"],
    "Search a survey's files": ["info", "spectrum", "detect", "review"],
    "Set up and run a rig": ["devices", "init", "check", "run", "ctl", "unit", "keys"],
    "Use what a rig puts out": ["listen", "forward", "replay", "export"],
    "In the lab": ["stokes", "register", "calibrate-camera", "calibrate-lc", "prior", "bands"],
    "Data sets and training": ["simulate-road", "pairs", "train", "eval"],
}
"""The sections of `prismd --help`."""
