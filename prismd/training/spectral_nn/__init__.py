"""Training Spectral-NN."""
