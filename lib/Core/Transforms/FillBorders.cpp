/// Padding is an insert into a tensor that is full of one value. This fills only the borders.
#include "UniqueOps.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"

#include "mlir/IR/Builders.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Value;

/// For a smaller tensor, filling it all takes less time than launching kernels for its borders.
static constexpr int64_t minBytes = 64 << 10;

static void fillBorders(InsertOp op) {
  TensorType type = op.getType(), inner = op.getUpdate().getType();
  Value fill = findPaddingValue(op);
  if (!fill || (inner.getByteCount() < minBytes).isTrue() ||
      (inner.getElementCount() * 2 < type.getElementCount()).isTrue())
    return;
  mlir::ImplicitLocOpBuilder builder(op.getLoc(), op);
  Value target = UndefinedOp::create(builder, type);
  size_t rank = type.getRank();
  for (size_t axis = 0; axis < rank; ++axis) {
    auto addBorder = [&](SymInt start, SymInt count, SymInt step) {
      Shape sizes = type.getShape(), starts(rank, 0), steps(rank, 1);
      std::tie(sizes[axis], starts[axis], steps[axis]) = std::tuple(count, start, step);
      if (count != 0)
        target =
            InsertOp::create(builder, type, target,
                             BroadcastOp::create(builder, type.with(sizes), fill), starts, steps);
    };
    SymInt before = op.getStarts()[axis], end = before + inner.getSizes()[axis];
    SymInt after = type.getSizes()[axis] - end;
    if (before == 1 && after == 1) {
      // One insert with a long step writes both borders.
      addBorder(0, 2, end);
    } else {
      addBorder(0, before, 1);
      addBorder(end, after, 1);
    }
  }
  op.getTargetMutable().set(target);
}

std::unique_ptr<mlir::Pass> core::createFillBordersPass() {
  return makePass("rushlight-fill-borders", "Write only the borders of padded tensors",
                  [](mlir::ModuleOp module) {
                    for (auto function : module.getOps<mlir::func::FuncOp>()) {
                      for (InsertOp op : llvm::to_vector(function.getOps<InsertOp>()))
                        fillBorders(op);
                      dropDeadOps(function.front());
                    }
                  });
}
