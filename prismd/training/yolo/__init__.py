"""Training YOLO detectors."""
