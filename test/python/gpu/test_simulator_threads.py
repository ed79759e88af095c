"""Runs kernels from nvcc in which threads part, meet and share memory."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from simulator_host import Module, compile_with_nvcc, in_context  # noqa: F401


@pytest.fixture(scope="module")
def ptx():
    return compile_with_nvcc(Path(__file__).with_name("threads.cu"))


def draw(*shape):
    return np.random.default_rng(0).integers(-999, 999, shape, np.int32)


def test_shuffles_and_votes(ptx):
    x, i = draw(64), np.arange(64)
    _, out = Module(ptx).run("shuffles", x, np.zeros((12, 64), np.int32), block=64)
    warps, bits = x.reshape(2, 32), 1 << np.arange(32)
    expected = [
        x[i // 32 * 32 + i * 7 % 32],
        x[i // 8 * 8 + 3],
        x[np.where(i % 16 >= 3, i - 3, i)],
        x[np.where(i % 8 < 3, i + 5, i)],
        x[i ^ 21],
        ((warps & 1) @ bits).repeat(32),
        np.repeat([1, 6], 32),
        warps.sum(1).repeat(32),
        x.reshape(4, 16).min(1).repeat(16),
        warps.view(np.uint32).max(1).repeat(32),
        (((warps[:, :, None] ^ warps[:, None, :]) & 3 == 0) @ bits).ravel(),
        np.full(64, (x > 0).sum() + 200),
    ]
    assert_array_equal(out, np.array(expected).astype(np.int32))


def test_lanes_meet_again_after_loops_and_calls(ptx):
    def count_steps(value):
        if value == 1 or value > 1000:
            return 0
        return 1 + count_steps(3 * value + 1 if value % 2 else value // 2)

    steps, active = Module(ptx).run("collatz", *np.zeros((2, 144), np.int32), grid=3, block=48)
    assert_array_equal(steps, [count_steps(value) for value in range(1, 145)])
    assert_array_equal(active, ([-1] * 32 + [0xFFFF] * 16) * 3)


def test_one_generic_load_reaches_every_space(ptx):
    options = np.array((1, [50, 60, 70, 80, 90]), np.dtype("i1, 5i4", align=True))[()]
    (out,) = Module(ptx).run("spaces", options, np.zeros(32, np.int32))
    for i, value in enumerate(out):
        choices = [31 - i, 100 * i + i % 8, [2, 3, 5, 7, 11][i % 5], 13, 50 + 10 * (i % 5)]
        assert value == choices[i // 2 % 5] + 1


def test_atomics(ptx):
    x = draw(192)
    results = np.zeros(10, np.int32), np.zeros(1, np.float32), np.ones(1, np.int64)
    _, bins, total, product = Module(ptx).run("atomics", x, *results, grid=3, block=64)
    assert_array_equal(bins, [*np.bincount(x & 7), x.min(), np.bitwise_xor.reduce(x)])
    assert total == x.sum() and product == np.prod(x | 1, dtype=np.int64)


def test_asynchronous_copies_fill_with_zeros(ptx):
    x = draw(5, 64, 4).view(np.uint8)
    _, out = Module(ptx).run("pipeline", x, np.zeros_like(x), np.int32(5), block=64)
    assert_array_equal(out, x[:, ::-1] * (np.arange(16) < 10))


def test_grids_and_blocks_of_three_axes(ptx):
    (out,) = Module(ptx).run(
        "positions", np.zeros(24 * 70, np.int32), grid=(4, 3, 2), block=(5, 7, 2)
    )
    assert_array_equal(out, np.arange(out.size))


@pytest.mark.slow
def test_cub():
    module = Module(compile_with_nvcc(Path(__file__).with_name("cub.cu")))
    keys, terms = draw(512).astype(np.float32), draw(128).astype(np.int64) << 28
    ordered, sums = module.run("sortAndScan", keys, terms, block=128)
    assert_array_equal(ordered, np.sort(keys))
    assert_array_equal(sums, terms.cumsum())
