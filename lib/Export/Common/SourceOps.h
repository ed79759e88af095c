/// Lets an error about a primitive name the op of the user's program that it comes from.
#pragma once

#include "mlir/Pass/Pass.h"

namespace rushlight::exporter {

/// Before the trace: hides each op's name in its location, which its primitives inherit.
std::unique_ptr<mlir::Pass> createMarkSourceOpsPass();

/// Fails the running pass at the line of the source op, with `aten.foo: <cause>`.
[[noreturn]] void refuse(mlir::Operation *primitive, std::string_view cause);
/// The same within `Lowering::run`, which reports at its own location.
[[noreturn]] void refuse(mlir::Location location, std::string_view cause);

} // namespace rushlight::exporter
