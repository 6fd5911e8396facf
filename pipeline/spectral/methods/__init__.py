"""The spectral methods, and what some of them share."""
