/// Turns the program's devices and transfers into a set of ranks for each op.
#include "Homes.h"
#include "Transforms/UniqueOps.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"
#include "rushlight/Support/Error.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::StringAttr;
using mlir::Value;
using mlir::func::FuncOp;

RankSet core::getHomes(Value value, int rankCount) {
  RankSet homes(rankCount);
  if (auto argument = mlir::dyn_cast<mlir::BlockArgument>(value)) {
    auto holder = mlir::cast<FuncOp>(argument.getOwner()->getParentOp())
                      .getArgAttrOfType<mlir::IntegerAttr>(argument.getArgNumber(), holderAttrName);
    return holder ? homes.set(holder.getInt()) : homes.set();
  }
  auto ranks = value.getDefiningOp()->getAttrOfType<mlir::DenseI32ArrayAttr>(homesAttrName);
  if (!ranks)
    return homes.set();
  for (int rank : ranks.asArrayRef())
    homes.set(rank);
  return homes;
}

/// The devices that the program names, sorted so that `d2` comes before `d10`.
static llvm::SmallVector<StringAttr> listDevices(mlir::ModuleOp module) {
  llvm::SetVector<StringAttr> devices;
  auto add = [&](StringAttr device) {
    if (device)
      devices.insert(device);
  };
  module.walk([&](Operation *op) {
    auto transfer = mlir::dyn_cast<TransferOp>(op);
    add(transfer ? transfer.getDeviceAttr() : op->getAttrOfType<StringAttr>(deviceAttrName));
    if (auto function = mlir::dyn_cast<FuncOp>(op))
      for (unsigned number = 0; number < function.getNumArguments(); ++number)
        add(function.getArgAttrOfType<StringAttr>(number, deviceAttrName));
  });
  llvm::SmallVector<StringAttr> sorted(devices.takeVector());
  llvm::sort(sorted, [](StringAttr lhs, StringAttr rhs) {
    return lhs.getValue().compare_numeric(rhs.getValue()) < 0;
  });
  return sorted;
}

static void eraseTransfers(mlir::ModuleOp module) {
  module.walk([](Operation *op) {
    op->removeDiscardableAttr(deviceAttrName);
    if (auto transfer = mlir::dyn_cast<TransferOp>(op)) {
      transfer.replaceAllUsesWith(transfer.getInput());
      transfer.erase();
    }
  });
}

namespace {
class Placer {
public:
  Placer(llvm::ArrayRef<StringAttr> devices, int rankCount) : rankCount(rankCount) {
    for (auto [number, device] : llvm::enumerate(devices))
      rankOfDevice[device] = number * rankCount / devices.size();
  }

  /// Gives ranks to values. An op that names no device runs on the rank of its first operand that
  /// has one. Every rank runs each branch and loop.
  void follow(FuncOp function) {
    for (mlir::BlockArgument argument : function.getArguments())
      if (auto device =
              function.getArgAttrOfType<StringAttr>(argument.getArgNumber(), deviceAttrName))
        function.setArgAttr(argument.getArgNumber(), holderAttrName,
                            mlir::Builder(function).getI32IntegerAttr(rankOfValue[argument] =
                                                                          rankOfDevice[device]));
    for (Operation &op : function.front()) {
      if (op.getNumResults() != 1 || isControl(&op))
        continue;
      auto transfer = mlir::dyn_cast<TransferOp>(op);
      StringAttr device =
          transfer ? transfer.getDeviceAttr() : op.getAttrOfType<StringAttr>(deviceAttrName);
      auto placed = llvm::find_if(op.getOperands(),
                                  [&](Value operand) { return rankOfValue.contains(operand); });
      if (device || placed != op.getOperands().end()) {
        int rank = device ? rankOfDevice[device] : rankOfValue[*placed];
        rankOfValue[op.getResult(0)] = rank;
      }
    }
  }

  /// Once the transfers are erased, ops that several devices repeat are equal. Each such set
  /// becomes one op with several homes.
  void mergeRepeats(FuncOp function) {
    UniqueOps unique;
    llvm::MapVector<Operation *, RankSet> homes;
    for (Operation &op : llvm::make_early_inc_range(function.front())) {
      if (op.getNumResults() != 1 || isControl(&op))
        continue;
      Operation *first = unique.findOrAdd(&op);
      RankSet &ranks = homes.try_emplace(first, rankCount).first->second;
      auto placed = rankOfValue.find(op.getResult(0));
      placed == rankOfValue.end() ? ranks.set() : ranks.set(placed->second);
      if (first != &op) {
        op.replaceAllUsesWith(first);
        op.erase();
      }
    }
    for (auto &[op, ranks] : homes)
      if (!ranks.all())
        op->setAttr(homesAttrName, mlir::Builder(op).getDenseI32ArrayAttr(
                                       llvm::to_vector_of<int>(ranks.set_bits())));
  }

private:
  int rankCount;
  llvm::DenseMap<StringAttr, int> rankOfDevice;
  llvm::DenseMap<Value, int> rankOfValue;
};
} // namespace

static void place(mlir::ModuleOp module, const Placement &placement) {
  llvm::SmallVector<StringAttr> devices = listDevices(module);
  int count = devices.size() <= 1 && placement.mayRunAlone ? 1 : placement.rankCount;
  if (count > std::max<int>(devices.size(), 1))
    fail("the program is placed on {}, so it cannot be split among {} ranks",
         devices.empty() ? "no devices" : countOf(devices.size(), "device"), count);
  mlir::Builder builder(module);
  if (!devices.empty())
    module->setAttr(deviceCountAttrName, builder.getI32IntegerAttr(devices.size()));
  if (count == 1)
    return eraseTransfers(module);

  module->setAttr(rankCountAttrName, builder.getI32IntegerAttr(count));
  Placer placer(devices, count);
  for (FuncOp function : module.getOps<FuncOp>())
    placer.follow(function);
  eraseTransfers(module);
  for (FuncOp function : module.getOps<FuncOp>())
    placer.mergeRepeats(function);
}

std::unique_ptr<mlir::Pass> core::createPlacePass(const Placement &placement) {
  return makePass("rushlight-place", "Give each device's ops to a rank, and erase the transfers",
                  [=](mlir::ModuleOp module) { place(module, placement); });
}
