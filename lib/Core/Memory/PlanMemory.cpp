/// Gives each temporary an offset in one arena. Those whose lifetimes do not overlap share a slot.
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Control.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"
#include "rushlight/Core/Siblings.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Value;

namespace {
/// An arena of slots that follow one another, so that sizes may be symbolic.
class Slots {
public:
  /// Prefers the slot that was freed last, as it is the likeliest to be in cache.
  size_t take(SymInt bytes) {
    for (bool exactly : {true, false})
      for (size_t &slot : llvm::reverse(idle))
        if (exactly ? sizes[slot] == bytes : isNear(sizes[slot], bytes)) {
          size_t taken = slot;
          sizes[taken] = max(sizes[taken], bytes);
          idle.erase(&slot);
          return taken;
        }
    sizes.push_back(bytes);
    return sizes.size() - 1;
  }

  void release(size_t slot) { idle.push_back(slot); }

  /// The start of each slot, and then the end of the last.
  Shape getOffsets(int64_t alignment) const {
    Shape offsets = {0};
    for (SymInt size : sizes)
      offsets.push_back(offsets.back() + ceilDiv(size, alignment) * alignment);
    return offsets;
  }

private:
  /// Only tensors of similar sizes share a slot, or a small one would occupy the slot that the next
  /// large one needs.
  static bool isNear(SymInt lhs, SymInt rhs) {
    return (lhs <= rhs * 4).isTrue() && (rhs <= lhs * 4).isTrue();
  }

  Shape sizes;
  llvm::SmallVector<size_t> idle;
};
} // namespace

static void planMemory(mlir::func::FuncOp function, int64_t alignment, bool usesArena) {
  llvm::DenseMap<Value, mlir::Operation *> lastUser = findLastUsers(function.front());
  Slots slots;
  llvm::DenseMap<Value, size_t> slotOf;
  llvm::DenseMap<mlir::Operation *, llvm::SmallVector<size_t>> freedAfter;
  // Siblings run at once, so what one frees waits for the last.
  llvm::SmallVector<size_t> freed;
  // These symbols are defined during the call, so the arena, which is laid out on entry, cannot
  // depend on them.
  Shape laterSymbols;
  auto fitsArena = [&](Value result) {
    SymInt bytes = getTensorType(result).getByteCount();
    return usesArena && mlir::isa<LaunchOp, ReadOp, ExchangeOp>(lastUser[result]) &&
           llvm::none_of(laterSymbols, [&](SymInt symbol) { return bytes.dependsOn(symbol); });
  };
  for (mlir::Operation &op : function.front()) {
    llvm::append_range(laterSymbols, getDefinedSymbols(&op));
    if (auto launch = mlir::dyn_cast<LaunchOp>(op))
      for (Value result : launch.getResults().drop_front(launch.getTarget() ? 1 : 0))
        if (fitsArena(result)) {
          slotOf[result] = slots.take(getTensorType(result).getByteCount());
          freedAfter[lastUser[result]].push_back(slotOf[result]);
        }
    llvm::append_range(freed, freedAfter.lookup(&op));
    if (!joinsPreviousLaunch(op.getNextNode()))
      for (size_t slot : std::exchange(freed, {}))
        slots.release(slot);
  }

  Shape offsets = slots.getOffsets(alignment);
  for (LaunchOp launch : function.getOps<LaunchOp>()) {
    // An offset of -1 means that the result is not in the arena.
    Shape places;
    for (Value result : launch.getResults())
      places.push_back(slotOf.contains(result) ? offsets[slotOf[result]] : -1);
    launch.setArenaAttr(SizesAttr::get(function.getContext(), places));
  }
  function->setAttr(arenaAttrName, SizeAttr::get(function.getContext(), offsets.back()));
}

std::unique_ptr<mlir::Pass> core::createPlanMemoryPass(const Limits &limits, bool usesArena) {
  return makePass("rushlight-plan-memory", "Place each call's temporaries in an arena",
                  [=](mlir::ModuleOp module) {
                    // Loading has no arena. It frees each temporary at once, which keeps its peak
                    // low.
                    for (auto function : module.getOps<mlir::func::FuncOp>())
                      if (function.getName() != loadFunctionName)
                        planMemory(function, limits.alignment, usesArena);
                  });
}
