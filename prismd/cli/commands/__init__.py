"""Detections from spectral, polarimetric and dual-band sensor rigs."""
