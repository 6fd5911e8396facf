"""Labelled 808/905 nm pairs, and training the classifier on them."""
