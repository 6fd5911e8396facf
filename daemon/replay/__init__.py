"""Feeding a recording or a cube to the daemon."""
