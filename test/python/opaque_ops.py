"""Ops that Rushlight will never define, so that PyTorch runs them."""

import torch


def hide(name, backward):
    """The function of `torch` as a custom op."""
    function = getattr(torch, name)
    op = torch.library.custom_op(
        f"tests::{name}", lambda x: function(x), mutates_args=(), schema="(Tensor x) -> Tensor"
    )
    op.register_fake(lambda x: function(x))
    op.register_autograd(
        lambda context, grad: backward(grad, *context.saved_tensors),
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    return op


digamma = hide("digamma", lambda grad, x: grad * x.polygamma(1))
lgamma = hide("lgamma", lambda grad, x: grad * digamma(x))
matrix_exp = hide("matrix_exp", lambda grad, x: torch.ops.aten.matrix_exp_backward(x, grad))
