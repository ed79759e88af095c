"""Races `rushlight.llm` beside llama.cpp on the same GGUF files. ../README.md gives the method."""
