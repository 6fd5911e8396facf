"""Train a model on your own data."""
