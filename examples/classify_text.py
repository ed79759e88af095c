"""Tells the sentiment of sentences. One compilation serves every batch size and length."""

import argparse

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import rushlight

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
SENTENCES = ["A warm, funny and wise little film.", "Two hours that I will never get back."]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    sentences = parser.parse_args().sentences

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForSequenceClassification.from_pretrained(MODEL).eval()

    def tokenize(texts: list[str]) -> dict[str, torch.Tensor]:
        encoded = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        return {name: encoded[name] for name in ["input_ids", "attention_mask"]}

    example = tokenize(SENTENCES)
    sizes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=512)}
    program = rushlight.compile(model, kwargs=example, dynamic_shapes=dict.fromkeys(example, sizes))

    chances = program(**tokenize(sentences)).logits.softmax(-1)
    for sentence, row in zip(sentences, chances, strict=True):
        print(f"{model.config.id2label[int(row.argmax())]} ({row.max():.1%}): {sentence}")


if __name__ == "__main__":
    main()
