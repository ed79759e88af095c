import math

import torch
from harness import op, unchecked_op

from . import ALL_SIZES, bools, case, given, integers, normal


@case((torch.float32, torch.int64))
def reducing_scatters(dtype):
    x, source = (integers(-5, 6, *sizes, dtype=dtype) for sizes in [(3, 5), (3, 4)])
    places = given([[0, 0, 4, 0], [1, 2, 2, 1]])
    for how in ["sum", "prod", "mean", "amin", "amax"]:
        yield op("scatter_reduce.two", x, 1, places, source, how, include_self=False)
    yield op("scatter_reduce.two", x, 1, places, source, "mean")
    yield op("scatter.reduce", x, 1, places, source, reduce="multiply")
    yield op("scatter.value_reduce", x, 1, places, 2, reduce="add")
    yield op("index_reduce", x, 1, places[0], source, "amax")


@case(sizes=ALL_SIZES[:2])
def more_indexing():
    x, places = normal(3, 5), given([[-1, 0], [2, 2], [4, 1]])
    yield op("index_fill.int_Scalar", x, 1, places[0], 7), op("take", x, places)
    yield op("index_fill.int_Tensor", x, 0, places[1], given(0.5))
    yield op("take_along_dim", x, places[1:2], 1), op("masked_scatter", x, bools(5), normal(4, 4))


@case(sizes=ALL_SIZES[:2])
def embedding_bags():
    table, rows, starts = normal(6, 4), given([5, 1, 1, 0, 3, 2, 4]), given([0, 3, 3, 7])
    yield op("_embedding_bag", table, rows, starts, False, 0, False, normal(7), True)
    yield op("_embedding_bag", table.double(), rows, starts)
    yield op("embedding_bag.padding_idx", table, rows, starts, False, 0, False, None, True, 1)
    yield op("embedding_bag.padding_idx", table, rows, starts, False, 1, False, None, False, 1)
    yield op("_embedding_bag", table, rows, starts, False, 2)


@case()
def searches():
    bounds, x = given([-1.0, 0, 0, 2, 5]), given([[0, -9, 5], [math.nan, 1, math.inf]])
    yield op("bucketize.Tensor", x, bounds, right=True), op("bucketize.Scalar", 0, bounds)
    yield op("searchsorted.Tensor", torch.stack([bounds, bounds + 1]), x, out_int32=True)
    yield op("searchsorted.Scalar", bounds, 2, side="right"), op("bucketize.Tensor", x, bounds[:0])
    yield op("isin.Tensor_Tensor", x, bounds), op("isin.Tensor_Scalar", x, 5, invert=True)
    yield op("isin.Scalar_Tensor", 2, bounds), op("one_hot", given([2, 0, 4]))
    yield op("searchsorted.Tensor", bounds.flip(0), x, sorter=given([4, 3, 2, 1, 0]))
    nowhere = integers(0, 1, 2, 0)
    yield op("gather", bounds, 0, nowhere), op("scatter.src", bounds, 0, nowhere, x)


@case(sizes=ALL_SIZES[:2])
def more_rearrangements():
    x, row = normal(3, 4, 6), normal(3)
    yield op("diagonal_scatter", x, x[:, :, 0], 2, 1, 2), op("diag_embed", x[0], -1, 2, 0)
    yield op("diagonal_backward", row, [4, 3], -1, 0, 1), op("diag", row, 1), op("diag", x[0], 1)
    yield op("as_strided_scatter", x[1], x[0, :2, :3], [2, 3], [7, 2], 25)
    yield op("unfold_backward", normal(3, 2, 4), [3, 7], 1, 4, 2), op("resize", x, [5, 2])
    image = normal(2, 8, 4, 6)
    yield op("pixel_shuffle", image, 2), op("pixel_unshuffle", image, 2)
    yield op("channel_shuffle", image, 2), op("hstack", [x, x]), op("vstack", [row, row * 2])
    yield op("meshgrid", [row, x[0, 0]]), op("meshgrid.indexing", [row, x[0, 0]], indexing="xy")
    yield op("broadcast_tensors", [x, row[:, None, None]]), op("swapaxes", x, 0, 1)
    yield op("movedim.intlist", image, [0, -1], [2, 0]), op("swapdims", x, -1, 0)
    yield op("tensor_split.sections", x, 4, 2), op("tensor_split.indices", x, [1, 9], 1)
    yield op("stride", op("empty_permuted", [2, 3, 4], [1, 2, 0])), op("sym_storage_offset", x[1])
    yield op("sym_is_contiguous", x), op("is_contiguous.memory_format", image, torch.channels_last)


@case(rtol=1e-5, atol=2e-5)
def grid_sampling():
    x, grid = normal(2, 3, 4, 5), normal(2, 3, 6, 2)
    for method, outside, corners in [(0, 0, False), (1, 1, True), (2, 2, False), (2, 0, True)]:
        yield op("grid_sampler_2d", x, grid, method, outside, corners)
    yield op("grid_sampler", x, grid, 0, 2, True)
    grid = op("affine_grid_generator", normal(2, 3, 4), [2, 1, 2, 1, 3], False)
    yield grid, op("grid_sampler_3d", x[:, None], grid, 0, 1, False)
    yield op("grid_sampler_3d", x[:, None], grid, 2, 0, True)


@case(rtol=1e-5, atol=2e-5)
def grid_sampling_of_many_planes():
    x, grid = normal(2, 19, 4, 5), normal(2, 3, 7, 2)
    for method, outside in [(0, 0), (1, 1), (2, 2)]:
        y = op("grid_sampler_2d", x, grid, method, outside, False)
        yield y, y.view(-1)
    yield op("grid_sampler_3d", normal(1, 13, 2, 3, 2), normal(1, 2, 1, 3, 3), 0, 0, True)


@case()
def recurrent_layers():
    def make(gates, features, biases=True, width=3):
        sizes = [(gates * 3, features), (gates * 3, width), *[(gates * 3,)] * (2 * biases)]
        return [normal(*each) / 2 for each in sizes]

    x, states = normal(2, 2, 4), normal(4, 2, 3)
    parameters = [each for features in [4, 4, 6, 6] for each in make(3, features)]
    yield op("gru.input", x, states, parameters, True, 2, 0.0, False, True, True)
    plain = (False, 1, 0.0, False, False, False)
    parameters = [*make(4, 4, False, 2), normal(2, 3)]
    yield op("lstm.input", x, [normal(1, 2, 2), states[:1]], parameters, *plain)
    for name in ["rnn_tanh", "rnn_relu"]:
        yield op(f"{name}.input", x, states[:1], make(1, 4, False), *plain)
        yield op(f"{name}_cell", x[0], states[0], *make(1, 4))
    for is_reversed in [False, True]:
        settings = (is_reversed, [], 2, 3, 1, True, False, False, False)
        yield op("mkldnn_rnn_layer", x, *make(4, 4), states[0], states[1], *settings)[:3]
    yield op("gru_cell", x[0], states[0], *make(3, 4))
    yield op("lstm_cell", x[0], [states[0], states[1]], *make(4, 4))


@case()
def attention_spellings():
    q, k, v, bias = normal(1, 2, 3, 4), normal(1, 2, 5, 4), normal(1, 2, 5, 4), normal(3, 5)
    output, weights = op("_scaled_dot_product_attention_math", q, k, v, bias)
    name, results = "aten._scaled_dot_product_efficient_attention", [output.clone(), *[None] * 3]
    yield output, weights, unchecked_op(name, q, k, v, bias, False, results=results)[0]


@case(sizes=ALL_SIZES[:2])
def orderings():
    x = normal(3, 7)
    yield op("sort", x), op("sort.stable", x > 0, stable=True, dim=0), op("msort", x)
    yield op("argsort", x, 0, True), op("argsort.stable", x.sign(), stable=True), op("topk", x, 2)
    yield op("kthvalue", x, 2), op("median.dim", x, 1), op("median", x)


@case(sizes=ALL_SIZES[:2])
def selections():
    x, repeats = normal(3, 7), given([2, 0, 3])
    for name in ["nonzero", "argwhere", "nonzero_numpy", "where"]:
        yield op(name, x > 0)
    yield op("masked_select", x, bools(7)), op("repeat_interleave.Tensor", repeats)
    yield op("repeat_interleave.self_Tensor", x, repeats, 0)
