#pragma once

namespace rushlight {

/// Compiled code runs on every runtime with the same number, and on no other. Raise it whenever
/// code from before a change would not run rightly after it, or the reverse. That covers:
/// - the fields and opcodes of Plan.h, what they mean, and their encoding in PlanBytes.cpp;
/// - the calling convention of kernels, and the alignment that they may assume;
/// - the keys of `build` in a `.rush` file.
/// docs/rush-files.md lists the steps.
constexpr int abiVersion = 1;

} // namespace rushlight
