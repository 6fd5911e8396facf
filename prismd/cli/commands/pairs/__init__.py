"""Make data sets of 808/905 nm pairs, to train on.

Example: prismd pairs simulate --out pairs
"""
