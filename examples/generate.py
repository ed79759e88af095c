"""Streams text from a language model. The first start compiles it, and later ones are quick."""

from rushlight import llm

model = llm.load("openai-community/gpt2")
prompt = "The best way to learn a language is"
print(prompt, end="")
for token in model.generate(prompt, max_tokens=64, temperature=0):
    print(token.text, end="", flush=True)
print()
