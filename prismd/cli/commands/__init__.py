"""Detections from spectral, polarimetric and dual-band sensor rigs.

Example: prismd demo
"""
