"""A classifier as one ONNX file: writing it needs torch, and running it does not."""
