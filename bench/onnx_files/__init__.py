"""Races Rushlight beside ONNX Runtime on the same .onnx files."""
