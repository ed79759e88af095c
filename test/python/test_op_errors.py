"""Operands that break an op's preconditions give an error that names the cause."""

import pytest
import torch
from harness import Program, unchecked_op

X, ROW, INTS = torch.ones(2, 3), torch.ones(4), torch.tensor([1, 0, 5])
IMAGE = torch.ones(1, 2, 3, 3)

# The op, its operands, and part of the message.
WRONG_OPERANDS = [
    ("add.Tensor", [X], "operand 1, 'other', is missing"),
    ("neg", [X, X], "expected at most 1 operand, got 2"),
    ("view", [X, 6], "expected 'size' to be of type SymInt[], got 6"),
    ("softmax.int", [X, 0.5], "expected 'dim' to be of type int, got 0.5"),
    ("softmax.int", [X, 2], "dimension 2 is out of range for a tensor of rank 2"),
    ("softmax.int", [INTS, 0], "expected a floating-point tensor, got i64[3]"),
    ("sum.dim_IntList", [X, [1, -1]], "dimension 1 is given more than once"),
    ("permute", [X, [0]], "expected 2 dimensions, got 1"),
    ("to.dtype", [X, 13], "the dtype with code 13 is not supported"),
    ("quantize_per_tensor", [X, 0.5, 0, 1], "expected the dtype qint8, quint8 or qint32"),
    ("dequantize.self", [X], "expected 'self' to be a quantised tensor"),
    ("exp", [X.to(torch.float8_e5m2)], "f8E5M2 tensors are not supported here"),
    ("cat", [[X, X.to(torch.float8_e5m2)]], "f32 and f8E5M2 have no common dtype"),
    ("to.dtype", [X, 45], "f4E2M1FNx2 holds two numbers in each element"),
    ("_scaled_mm", [X, X.t(), X[0, 0], X[0, 0]], "expected a matrix of 8-bit or 4-bit floats"),
    ("random.to", [INTS.byte(), 257], "the bounds lie outside the range of u8"),
    ("unsqueeze_", [X, 0], "changing the sizes of an argument"),
    ("zeros", [[2], None, 1], "only the strided layout"),
    ("zeros", [[2, -1]], "include a negative one"),
    ("zeros", [[2**32, 2**32]], "is too large"),
    ("view", [X, [2**62 + 1, 4, 0]], "is too large"),
    ("bitwise_and.Tensor", [X, X], "'and' is not supported for f32 tensors"),
    ("mul_.Scalar", [INTS, 0.5], "a result of dtype f32 cannot be stored in a tensor of dtype i64"),
    ("mm", [X, X.t().double()], "expected operands of one dtype, got f32 and f64"),
    ("pow.Tensor_Scalar", [INTS, -1], "negative integer power"),
    ("histc", [X, 4, 2, 1], "expected a finite range whose min is less than its max"),
    ("_grouped_mm", [X, X.t()], "expected offsets if, and only if, an operand has rank 2"),
    ("gelu", [X, "fast"], "expected approximate to be none or tanh"),
    ("arange.start_step", [0, 5, 0], "cannot count from 0 to 5 in steps of 0"),
    ("slice.Tensor", [X, 0, 0, 1, 0], "the step must be positive"),
    ("embedding", [X, ROW], "expected indices of dtype i64 or i32"),
    ("einsum", ["ij,j->k", [X, ROW]], "each letter of the result 'k'"),
    ("einsum", ["i", [X]], "the subscripts 'i' do not fit f32[2, 3]"),
    ("dropout", [X, 1.5, True], "the probability must lie between 0 and 1"),
    ("rand.generator", [[2], 5], "expected 'generator' to be of type Generator?"),
    ("conv2d", [IMAGE, IMAGE, None, [0]], "the stride must be positive"),
    ("conv2d", [IMAGE, IMAGE, None, [1, 1, 1]], "expected the stride for 2 dimensions"),
    ("max_pool2d", [IMAGE, [2], [], [2]], "more than half of the kernel size"),
    ("upsample_nearest2d.vec", [IMAGE, None, None], "either an output size or scale factors"),
]

WRONG_SIZES = [
    ("add.Tensor", [X, ROW], "the sizes [2, 3] and [4] do not broadcast together"),
    ("add_.Tensor", [torch.ones(1, 3), X], "expected the in-place result to have sizes [1, 3]"),
    ("expand", [X, [4, 3]], "the sizes [2, 3] do not broadcast to [4, 3]"),
    ("view", [X, [4, -1]], "the sizes [4, -1] do not fit 6 elements"),
    ("select.int", [X, 1, 3], "index 3 is out of range for dimension 1 of size 3"),
    ("mm", [X, X], "matrices of sizes [2, 3] and [2, 3] cannot be multiplied"),
    ("cat", [[X, X.t()], 0], "expected each tensor to have sizes [3, 3], got [3, 2]"),
    ("as_strided", [X, [2, 2], [4, 2]], "reach beyond a storage of 6 elements"),
    ("as_strided", [X, [5], [2**62]], "reach beyond a storage"),
    ("amax", [torch.ones(2, 0), [1]], "among no elements"),
    ("index_select", [torch.ones(0, 2), 0, INTS], "dimension 0 has size 0"),
    ("layer_norm", [X, [4]], "f32[2, 3] does not end in the normalized shape [4]"),
    ("conv2d", [IMAGE, IMAGE[:, :1]], "has 2 channels, but the weight f32[1, 1, 3, 3] in 1 groups"),
    ("max_pool2d", [IMAGE, [4]], "a kernel that spans 4 does not fit a padded size of 3"),
    ("reflection_pad1d", [X, [3, 0]], "a padding of 3 cannot be reflected in a size of 3"),
]

WRONG_CONTENTS = [
    ("embedding", [X, INTS], "dimension 0 has size 2, so index 5 is out of range"),
    ("index_select", [X, 1, -INTS], "is out of range"),
    ("index.Tensor", [ROW, [-INTS]], "dimension 0 has size 4, so index -5 is out of range"),
    ("index_put", [ROW, [INTS], X[0]], "so index 5 is out of range"),
    ("index_put", [ROW, [ROW > 0], X[0]], "3 values are assigned, but the mask selects 4"),
    ("nll_loss", [X.t(), INTS], "dimension 1 has size 2, so index 5 is out of range"),
    ("bernoulli", [X * 2], "6 probabilities do not lie between 0 and 1"),
    ("multinomial", [-ROW, 1], "4 weights are negative"),
    ("masked_scatter", [X, X > 0, ROW], "the source has 4 elements, but the mask asks"),
    ("binary_cross_entropy", [X * 2, X], "6 probabilities do not lie between 0 and 1"),
    ("_embedding_bag", [X, INTS * 0, INTS[:2]], "the offsets must rise from 0"),
    ("histc", [X / 0], "expected a finite range"),
    ("bincount", [INTS - 1], "the value -1 cannot have a bin"),
    ("floor_divide", [INTS, INTS], "an integer is divided by 0"),
    ("remainder.Scalar", [INTS, 0], "an integer is divided by 0"),
]


def name_cases(cases, sizes):
    return [pytest.param(*case, sizes, id=f"{case[0]}-{sizes}") for case in cases]


@pytest.mark.parametrize(
    ("name", "operands", "message", "sizes"),
    name_cases(WRONG_OPERANDS + WRONG_SIZES + WRONG_CONTENTS, "static")
    + name_cases(WRONG_SIZES + WRONG_CONTENTS, "unknown"),
)
def test_error_names_op_and_cause(name, operands, message, sizes):
    def as_arguments(value):
        if isinstance(value, list):
            return [as_arguments(item) for item in value]
        return Program.current.add_argument(value) if isinstance(value, torch.Tensor) else value

    def call():
        count = len(torch._C._get_schema(f"aten::{stem}", overload).returns)
        results = [torch.empty(0) for _ in range(count)]
        return unchecked_op(f"aten.{name}", *as_arguments(operands), results=results)

    stem, _, overload = name.partition(".")
    done, _ = Program(call, sizes=sizes).run()
    assert done.returncode == 1
    assert f"aten.{name}" in done.stderr
    assert message in done.stderr


def test_expanded_tensor_cannot_be_updated_in_place():
    done, _ = Program(lambda row: unchecked_op("aten.neg_", row.expand(2, 4)), ROW).run()
    assert done.returncode == 1
    assert "dimension 0 repeats one element" in done.stderr
