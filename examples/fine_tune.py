"""Teaches a small BERT to tell questions about food from questions about travel."""

from typing import Any

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TOPICS = ["food", "travel"]
LESSONS = [
    ("How long should I boil an egg?", "food"),
    ("Which cheese melts best on toast?", "food"),
    ("Can I freeze leftover soup?", "food"),
    ("What spices go into a curry?", "food"),
    ("When does the night train leave?", "travel"),
    ("Do I need a visa for Japan?", "travel"),
    ("Which hotel is nearest the airport?", "travel"),
    ("How much luggage may I check in?", "travel"),
]
QUIZ = ["Why did my bread not rise?", "Is there a ferry to the island?"]


def main() -> None:
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForSequenceClassification.from_pretrained(MODEL, num_labels=len(TOPICS))
    batch = tokenizer([text for text, _ in LESSONS], padding=True, return_tensors="pt")
    labels = torch.tensor([TOPICS.index(topic) for _, topic in LESSONS])

    fast: Any = torch.compile(model.train(), backend="rushlight")
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    for step in range(20):
        loss = fast(**batch, labels=labels).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step + 1:2}: loss {loss.item():.4f}")

    with torch.no_grad():
        logits = model.eval()(**tokenizer(QUIZ, padding=True, return_tensors="pt")).logits
    for question, answer in zip(QUIZ, logits.argmax(-1), strict=True):
        print(f"{TOPICS[answer]}: {question}")


if __name__ == "__main__":
    main()
