"""Random ops follow PyTorch's distributions but not its sequence, so these compare statistics."""

import torch
from harness import op

from . import case, given, normal

COUNT = 200_000
# At least six standard errors of the difference between two estimates, for values of size 1.
STATISTICS = {"rtol": 0, "atol": 0.02}


def describe(draws):
    """The first moments and how neighbours correlate, scaled to vary by about 1 / sqrt(COUNT)."""
    x = draws.double()
    return x.mean(), x.std(), (x < 0.25).double().mean(), (x[1:] * x[:-1]).mean() / 2


@case(**STATISTICS)
def distributions():
    op("manual_seed", 5)
    x = op("rand", [COUNT])
    spread = {"generator": None}
    draws = [
        *(x, op("rand.generator", [COUNT], **spread), op("rand_like", x, dtype=torch.bfloat16)),
        *(op("randn", [COUNT]), op("randn.generator", [COUNT], **spread), op("randn_like", x)),
        *(op("randint", 2, [COUNT]), op("randint.generator", 2, [COUNT], **spread)),
        op("randint.low", -1, 2, [COUNT]),
        op("randint.low_generator", -(2**63), 2**62, [COUNT], **spread) / 2**62,
        *(op("randint_like", x, 2), op("randint_like.low_dtype", x, -1, 1)),
        *(op("uniform", x, -1.0, 0.5), op("exponential", x, 2.0)),
        *(op("normal.Tensor_Tensor", x, x), op("normal.Tensor_float", x, 0.5)),
        *(op("normal.float_Tensor", 0.5, x), op("normal.float_float", 0.5, 0.25, [COUNT])),
        op("normal.Tensor_Tensor", x.half(), x),
        *(op("normal_functional", x, 0.5, 0.5), op("normal_", x.clone(), -0.5, 0.5)),
        *(op("bernoulli", x) * x, op("bernoulli.p", x, 0.2), op("bernoulli.Tensor", x, x * x)),
        op("bernoulli_.float", x.clone(), 0.9),
        op("rand", [COUNT]) - op("rand", [COUNT]),
    ]
    for each in draws:
        yield describe(each.float()), op("prim::dtype", each)


@case(**STATISTICS)
def choices():
    order = op("randperm", COUNT)
    yield order.sort()[0], describe(order / COUNT)
    yield op("randperm.generator", 1, generator=None, dtype=torch.int32)
    weights = given([3.0, 0, 1])
    yield describe(op("multinomial", weights, COUNT, True) / 2)
    pairs = op("multinomial", weights.expand(COUNT, 3), 2)
    yield describe(pairs[:, 0] / 2), pairs.sum(1)


@case(**STATISTICS)
def dropout_in_training():
    x = op("ones", [COUNT])
    y, mask = op("native_dropout", x, 0.25, True)
    yield describe(y), ((y != 0) == mask).all(), op("dropout", x, 1.0, True).amax()
    yield describe(op("dropout", x, 0.1, True)), describe(op("dropout_", x.clone(), 0.5, True))
    for name in ["feature_dropout", "feature_dropout_"]:
        y = op(name, op("ones", [2, COUNT // 2, 3]), 0.3, True)
        yield describe(y.view(-1, 3)[:, 0]), y.std(2).amax()
    q, v = op("zeros", [1, COUNT, 1]), op("ones", [1, 4, 1])
    yield describe(op("scaled_dot_product_attention", q, v, v, None, 0.5).flatten())


@case()
def dropout_outside_training():
    x, grad = normal(37), normal(37)
    yield op("dropout", x, 0.5, False), op("dropout_", x, 0.0, True)
    yield op("native_dropout", x, 0.5, False), op("native_dropout_backward", grad, x > 0, 2.0)


@case()
def a_seed_repeats_the_sequence():
    draws = []
    for seed in [7, 7, 8]:
        op("manual_seed", op("item", given(seed)))
        draws.append(op("rand", [50]))
    yield (draws[0] == draws[1]).all(), (draws[0] == draws[2]).any()


@case(**STATISTICS)
def integers_and_slopes():
    x, place = op("zeros", [COUNT]), {"dtype": torch.float32, "device": torch.device("cpu")}
    draws = [
        *(op("random", x) / 2**24, op("random", x.byte()) / 256, op("random", x.long()) / 2.0**63),
        *(op("random.to", x, 2), op("random.from", x, -1, 1), op("random", x.bool())),
        op("random.from", x.char(), 126, None) - 126,
        op("prims::uniform", [COUNT], low=-1, high=0.5, stride=[1], **place),
        op("prims::normal", [COUNT], mean=0.5, std=0.5, requires_grad=False, **place),
        op("rrelu", x - 1, 0.1, 0.9, True),
        *op("rrelu_with_noise_functional", op("randn", [COUNT]), x, 0.1, 0.9, True),
    ]
    y, noise = op("randn", [COUNT]), x.clone()
    yield (op("rrelu_with_noise", y, noise, 0.1, 0.9, True) == y * noise).all()
    for each in [*draws, noise]:
        yield describe(each.float())
