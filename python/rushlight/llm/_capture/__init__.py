"""Turns a model that `transformers` defines into a program. Only a first start imports this."""
