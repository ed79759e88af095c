"""torchvision's ops."""

from importlib import import_module

import torch
from harness import Program, argument, op

from . import ALL_SIZES, case, given, normal

CLOSE = {"rtol": 1e-5, "atol": 1e-5}
# One is inside, and the others are partly outside, a point, far outside and inside out.
REGIONS = [
    [0, 1.2, 2.5, 14.1, 9.7],
    [1, -6, -3, 30, 11],
    [1, 5, 5, 5, 5],
    [0, 50, 60, 70, 66],
    [0, 9, 8, 3, 1],
    [1, 1, 3, 7, 13],
]


def vision(name, *operands):
    with Program.current.paused():
        import_module("torchvision")
    return op(f"torchvision::{name}", *operands)


@case(sizes=ALL_SIZES)
def suppression():
    boxes = argument(lambda: (torch.rand(90, 2, 2) * 8).cumsum(1).flatten(1))
    scores = argument(lambda: torch.randint(20, (90,)).float())
    yield vision("nms", boxes, scores, 0.3), vision("nms", boxes[:0], scores[:0], 0.5)
    same = given([[0.0, 0, 2, 1], [0, 0, 1, 1], [3, 3, 3, 3], [3, 3, 3, 3]])
    yield vision("nms", same, scores[:4], 0.5)


@case(sizes=ALL_SIZES, **CLOSE)
def aligned_regions():
    images, regions, grad = normal(2, 3, 7, 9), given(REGIONS), normal(6, 3, 2, 4)
    for ratio, is_aligned in (2, False), (-1, True), (0, False):
        yield vision("roi_align", images, regions, 0.5, 2, 4, ratio, is_aligned)
    yield vision("_roi_align_backward", grad, regions, 0.5, 2, 4, 2, 3, 7, 9, -1, True)
    yield vision("roi_align", images, regions[:0], 1.0, 2, 2, -1, False)


@case(sizes=ALL_SIZES, **CLOSE)
def pooled_regions():
    images, regions, grad = normal(2, 3, 7, 9).round(), given(REGIONS), normal(6, 3, 2, 4)
    pooled, positions = vision("roi_pool", images, regions, 0.5, 2, 4)
    yield pooled, positions, vision("roi_pool", images, regions[:0], 1.0, 2, 2)
    yield vision("_roi_pool_backward", grad, regions, positions, 0.5, 2, 4, 2, 3, 7, 9)


@case(sizes=ALL_SIZES[:2], **CLOSE)
def deformable_convolution():
    images, weight, bias = normal(2, 12, 7, 8), normal(4, 6, 3, 2), normal(4)
    offsets, mask = normal(2, 36, 4, 6) * 2, normal(2, 18, 4, 6)
    for has_mask in True, False:
        geometry = 2, 1, 1, 0, 1, 2, 2, 3
        yield vision("deform_conv2d", images, weight, offsets, mask, bias, *geometry, has_mask)
