"""Running YOLO models on frames."""
