"""Tries each ONNX op at each opset on random nodes, against ONNX Runtime or the reference."""
