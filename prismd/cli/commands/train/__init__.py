"""Train a model on your own data.

Example: prismd train yolo road/data.yaml --out road.onnx
"""
