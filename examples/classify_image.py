"""Names what a picture shows, with ResNet-50 under torch.compile."""

import argparse
import math
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageOps
from transformers import AutoModelForImageClassification

MODEL = "microsoft/resnet-50"
SIDE = 224
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def draw_clock() -> Image.Image:
    def point(hour: float, radius: float) -> tuple[float, float]:
        angle = hour * math.pi / 6
        return 224 + radius * math.sin(angle), 224 - radius * math.cos(angle)

    picture = Image.new("RGB", (448, 448), "lightgray")
    pen = ImageDraw.Draw(picture)
    pen.ellipse((34, 34, 414, 414), "white", "black", width=14)
    for hour in range(1, 13):
        pen.text(point(hour, 145), str(hour), "black", anchor="mm", font_size=40)
    pen.line([point(10.2, 85), point(0, 0), point(2, 125)], "black", width=9)
    return picture


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", nargs="?", help="default: a drawing of a clock")
    path = parser.parse_args().picture

    picture = ImageOps.fit(Image.open(path).convert("RGB") if path else draw_clock(), (SIDE, SIDE))
    pixels = (np.asarray(picture) / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION
    batch = torch.tensor(pixels, dtype=torch.float32).permute(2, 0, 1)[None].contiguous()

    model: Any = AutoModelForImageClassification.from_pretrained(MODEL)
    fast: Any = torch.compile(model, backend="rushlight", options={"freeze": True})
    with torch.no_grad():
        best = fast(batch).logits[0].softmax(-1).topk(3)
    for chance, label in zip(best.values, best.indices, strict=True):
        print(f"{chance:6.1%}  {model.config.id2label[int(label)]}")


if __name__ == "__main__":
    main()
