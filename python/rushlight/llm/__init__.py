"""Generates text with language models."""
