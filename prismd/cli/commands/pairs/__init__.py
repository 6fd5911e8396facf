"""Make data sets of 808/905 nm pairs, to train the dual-band stage."""
