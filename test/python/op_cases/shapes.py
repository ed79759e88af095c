import torch
from harness import op, unchecked_op

from . import ALL_SIZES, bools, case, given, integers, normal


@case(sizes=ALL_SIZES)
def views():
    x, row = normal(3, 4, 10), normal(1, 10)
    yield op("view", x, [-1, 5]), op("_unsafe_view", x, [12, 10]), op("reshape", x.mT, [-1])
    yield op("view_as", x, x.mT), op("reshape_as", x.mT, x), op("_reshape_alias", x, [120], [1])
    yield op("flatten.using_ints", x, 1, 2), op("unflatten.int", x, -1, [2, -1])
    yield op("unsqueeze", x, -1), op("squeeze", x[:, None]), op("squeeze.dim", x[None], 0)
    yield op("squeeze.dims", x[None], [0, 2]), op("prims::squeeze", x[None], [0])
    yield op("prims::collapse", x, 0, 1), op("prims::split_dim", x, 2, 5), op("prims::view_of", x)
    yield op("prims::broadcast_in_dim", row, [3, 2, 10], [0, 2]), op("t_copy", row).neg_()
    yield op("permute", x, [2, 0, -2]), op("transpose.int", x, 0, -1), op("t", row)
    yield op("movedim.int", x, 0, 2), op("numpy_T", row), op("mT", x)
    yield op("expand", row, [2, 3, -1]), op("broadcast_to", row, [4, 10]), op("expand_as", row, x)
    for start, end, step in [(1, -1, 3), (-99, 2**63 - 1, 1), (None, None, 4), (7, 2, 1)]:
        yield op("slice.Tensor", x, 2, start, end, step)
    yield op("select.int", x, 1, -1), op("narrow", x, 2, -4, 3)
    yield (
        op("split_with_sizes", x, [3, 0, 7], 2),
        op("split.sizes", x, [1, 2]),
        op("chunk", x, 3, 2),
    )
    yield op("as_strided", x[1], [4, 3], [2, 1]), op("as_strided", x[1], [2, 3], [50, 7], 3)
    yield op("diagonal", x, 2, 1, 2), op("diagonal", x, -1, 2, 0), op("unfold", x, 2, 4, 3)
    yield op("view.dtype", x, torch.int32), op("view.dtype", x, torch.uint8)
    yield op("view.dtype", x, torch.int64)


@case()
def pieces():
    x = normal(3, 10)
    yield op("split.Tensor", x, 4, 1), op("chunk", x, 6, -1), op("unbind.int", x)


@case(sizes=ALL_SIZES)
def rearrangements():
    x, y, z = normal(3, 4, 5), normal(3, 2, 5), integers(-9, 9, 3, 4, 5)
    yield op("cat", [x, y, z, x[:, :0]], -2), op("stack", [x, z], 1), op("cat", [x])
    yield op("repeat", x, [2, 1, 2, 3]), op("tile", x, [2])
    yield op("repeat_interleave.self_int", x, 2, 1), op("repeat_interleave.self_int", y, 3)
    yield op("flip", x, [0, -1]), op("roll", x, [1, -7], [0, 2]), op("roll", x, [4])
    yield op("slice_scatter", x, y, 1, 0, 4, 2), op("select_scatter", x, y[:, 0], 1, -1)
    yield (
        op("slice_backward", y, [3, 6, 5], 1, 1, 5, 2),
        op("select_backward", y, [2, 3, 2, 5], 0, 1),
    )
    yield op("constant_pad_nd", x, [1, 2, -1, 3], 0.5), op("pad", z, [0, -2])
    yield op("tril", x, -1), op("triu", z, 1), op("triu", x > 0)


@case()
def factories():
    x = normal(2, 3, dtype=torch.float16)
    yield op("full", [2, 3], 7), op("full", [], 0.5), op("full", [2], True), op("zeros", [0, 3])
    yield op("ones", [3], dtype=torch.int8), op("full_like", x, 2.5), op("ones_like", x)
    yield op("zeros_like", x, dtype=torch.bool), op("new_full", x, [2], 3)
    yield op("new_zeros", x, [2]), op("new_ones", x, [1, 2], dtype=torch.int64)
    yield op("empty.memory_format", [2, 3]).fill_(1), op("empty_like", x).fill_(2)
    yield op("new_empty", x, [4]).zero_(), op("empty_strided", [2, 3], [1, 2]).copy_(x)
    yield op("new_empty_strided", x, [2, 3], [3, 1]).copy_(x)
    yield op("scalar_tensor", 3), op("tensor.int", 3), op("tensor.float", 0.1)
    yield op("tensor.bool", True)
    for items in [[[1, 2], [3, 4]], [0.5, 2.0]]:
        yield unchecked_op("aten.tensor", items, results=[given(items)])
    yield op("prim::NumToTensor.Scalar", 4), op("prim::NumToTensor.Scalar", 0.1)
    yield op("arange", 5), op("arange", 2.5), op("arange.start", -3, 4, dtype=torch.float16)
    yield op("arange.start_step", 9, -2, -4), op("arange.start_step", 0, 1, 0.1), op("arange", 0)
    yield op("arange", 3.1, dtype=torch.int64), op("arange", 3.1, dtype=torch.int32)
    cpu = torch.device("cpu")
    yield op("prims::iota", 4, start=3, step=-2, dtype=torch.int32, device=cpu, requires_grad=False)
    yield op("linspace", -1, 2.5, 7), op("linspace", 3, 9, 1), op("eye", 3), op("eye.m", 2, 4)


@case(sizes=ALL_SIZES)
def queries():
    x = normal(3, 4, 5)
    view = x.transpose(0, 2)[1:]
    for name in ["size", "stride", "dim", "numel", "sym_numel", "len.Tensor", "storage_offset"]:
        yield op(name, view)
    for name in ["size.int", "sym_size.int", "stride.int", "sym_stride.int"]:
        yield op(name, view, -1)
    yield op("is_contiguous", x), op("is_contiguous", view), op("is_floating_point", x)
    yield op("prim::dtype", x), op("zeros", [2], device=op("prim::device", x))
    op("prim::layout", x)
    op("_assert_tensor_metadata", x, [3, 4, 5], None, torch.float32)
    real, whole = given(2.75), given(-7)
    yield op("item", real), op("_local_scalar_dense", whole), op("ScalarImplicit", whole)
    yield op("Int.Tensor", real), op("IntImplicit", whole), op("Bool.Tensor", whole)
    yield op("Float.Tensor", whole), op("FloatImplicit", real)
    yield op("add.Scalar", x, op("item", real)), op("full", [2], op("item", whole))


@case(sizes=ALL_SIZES)
def sizes_computed_with_tensors():
    x = normal(7, 6)
    rows, columns = (op("prim::NumToTensor.Scalar", op("size.int", x, dim)) for dim in (0, 1))
    half = op("Int.Tensor", torch.div(columns, 2, rounding_mode="trunc"))
    yield op("view", x, [op("Int.Tensor", rows * 2), half])
    yield op("arange", op("Int.Tensor", (rows + 4) // 3 - rows % 2))
    yield op("slice.Tensor", x, 0, op("Int.Tensor", -torch.minimum(rows, columns)), None)
    yield op("div.Scalar", x, half), op("triu", x, half), rows > columns


@case(sizes=ALL_SIZES)
def indexing():
    x, rows, columns = normal(4, 5, 6), integers(-4, 4, 2, 3), integers(-5, 5, 3)
    yield op("index.Tensor", x, [rows]), op("index.Tensor", x, [rows, columns])
    yield op("index.Tensor", x, [None, rows, columns]), op("index.Tensor", x, [rows, None, columns])
    picks = given([3, 0, 3], torch.int32)
    yield op("index_select", x, 0, picks), op("index_select", x, -1, picks)
    yield op("index_select", x, 1, given(2)), op("embedding", x[0], rows.abs())
    places = integers(0, 5, 3, 7, 2)
    yield op("gather", x, 1, places), op("one_hot", places, 6)
    source = normal(4, 7, 3)
    yield op("scatter_add", x, 1, places, source), op("scatter.value", x, 1, places, 2.5)
    yield op("scatter.src", x, 1, places[:, :1], source)
    distinct, values = given([3, -4, 1]), normal(3, 6)
    yield op("index_put", x, [distinct, columns], values)
    yield op("index_put", x, [None, distinct], values), op("index_put", x, [distinct], given(1.0))
    yield op("index_put", x, [distinct, None, columns], normal(3, 1))
    yield op("_index_put_impl", x, [rows, columns], values, True)
    yield op("index_copy", x, 1, given([4, 0]), normal(4, 2, 6))
    yield op("index_add", x, 0, picks, normal(3, 5, 6), alpha=2)
    mask = given([True, False, True, True, False])
    yield op("index_put", x, [None, mask], values), op("index_put", x, [x > 0], given(0.0))
    yield op("index_put", x, [bools(4, 5)], values[0], True)
    for padding, by_frequency in [(-1, False), (1, True)]:
        yield op("embedding_dense_backward", normal(2, 3, 6), rows.abs(), 5, padding, by_frequency)


@case(sizes=ALL_SIZES)
def writes_through_views():
    x, y = normal(4, 6), normal(3, 4, 4)
    earlier, flat = x.t(), x.view(-1)
    x[1:, ::2].mul_(2)
    x.t()[1].add_(given([1, 2, 3, 4]))
    flat[5:9].copy_(given([7.0]))
    yield earlier.clone()
    x[0].view(torch.int32).bitwise_and_(0x7FFFFFFF)
    x[:, None].expand(4, 3, 6)[2:, 1].neg_()
    op("as_strided", x[1], [2, 2], [7, 2]).fill_(9)
    yield flat.clone()
    y.diagonal(0, 1, 2).zero_()
    y.permute(2, 0, 1)[1:].index_put_((given([2, 0]),), given(5.0))
    y.view(12, 4).index_copy_(0, given([11, 3]), normal(2, 4))
    y[0].masked_fill_(y[1] > 0, -1).clamp_(max=0.5)
    yield (
        earlier,
        y.sum(0),
        normal(3, dtype=torch.float16).add_(normal(3)),
        bools(4).__iand__(bools(4)),
    )


@case(sizes=ALL_SIZES[:2])
def which_results_alias():
    makers = [
        lambda x: x.contiguous(),
        lambda x: x.mT.contiguous(),
        lambda x: x.reshape(6, 20),
        lambda x: x.mT.reshape(6, 20),
        lambda x: x.mT.flatten(0, 1),
        lambda x: x[:, 1:].flatten(1),
        lambda x: x[:, 1:].flatten(0, 1),
        lambda x: x.to(torch.float32),
        lambda x: x.to(torch.float32, copy=True),
        lambda x: x.contiguous(memory_format=torch.channels_last),
        lambda x: x.type_as(x),
        lambda x: x.clone(),
        lambda x: x * 1,
        lambda x: x.detach(),
        lambda x: torch.cat([x]),
        lambda x: torch.dropout(x, 0.5, False),
    ]
    for make in makers:
        yield make(normal(2, 3, 4, 5)).add_(1)


@case(sizes=ALL_SIZES[:2])
def strides_follow_operands():
    x, y = normal(2, 3, 4, 5).permute(2, 0, 3, 1), normal(4, 2, 5, 3)
    last = y.contiguous(memory_format=torch.channels_last)
    results = [x + 1, x + y, y + x, y[0, 0, 0] * x, x.clone(), x.half(), torch.ones_like(x), last]
    for result in [*results, x[:, :, ::2].relu(), x.softmax(1), x.sum(0), x.flip(0)]:
        yield op("stride", result)
    yield op("as_strided", x + 1, [6, 7], [9, 2], 4), op("as_strided", last, [10], [3])


@case(sizes=("static", "unknown"))
def empty_and_rank_zero():
    empty, scalar, none = normal(3, 0, 2), normal(), integers(0, 1, 0)
    yield empty + scalar, empty.sum(1), empty.mean(1), empty.prod(1), empty.amax(0)
    yield empty.softmax(1), empty.cumsum(1), empty.any(1), empty.all(), empty.logsumexp(1)
    yield empty.mT @ empty, empty @ empty.mT, empty.reshape(0, 7), empty.flip(1), empty.roll(1, 1)
    yield empty.index_select(1, none), normal(4, 2)[none], normal(4).index_put((none,), scalar)
    yield scalar.sum(0), scalar.max(0), scalar.argmin(), scalar.softmax(-1), scalar.cumsum(0)
    yield scalar.t(), scalar.flatten(), scalar.squeeze(0), scalar.flip(0), scalar.repeat(2)
    yield scalar.gather(0, given(0)), scalar.index_select(0, given([0])), scalar.unfold(0, 1, 1)


@case(sizes=("unknown",))
def unknown_sizes_broadcast():
    x, y, z = normal(1, 5), normal(4, 1), normal(0, 1)
    total = x
    for _ in range(40):
        total = (total + y) * 0.5 - x
    yield total, x + z, normal(1, 2, 3) @ normal(4, 3, 2)


@case()
def other_spellings():
    """PyTorch has no such ops, so each is held against the usual spelling."""
    x, index = normal(5), given([3, 1])
    spellings = [
        (x - x, ("aten.subtract.Tensor", x, x)),
        (x.abs(), ("aten.abs.default", x)),
        (x[index], ("aten.index.Tensor_hacked_twin", x, [index])),
        (x.index_put((index,), x[:2]), ("aten._unsafe_index_put.hacked_twin", x, [index], x[:2])),
        (x.index_put((index,), x[:2]), ("valsem.aten.index_put_impl", x, [index], x[:2])),
        (torch.full_like(x, 2), ("pseudo.aten.fill.Scalar", x, 2)),
        (torch.zeros_like(x), ("aten.zero.functional", x)),
        (torch.nn.functional.gelu(x), ("aten.gelu", x)),
    ]
    for usual, call in spellings:
        yield unchecked_op(*call, results=[usual])
