#include "ForeignLowering.h"

#include "SourceOps.h"
#include "rushlight/Support/Format.h"
#include "rushlight/Torch/TorchDialect.h"
#include "rushlight/Trace/Trace.h"

using namespace rushlight;
using namespace rushlight::exporter;

Type ForeignLowering::convert(core::TensorType type) {
  return mlir::RankedTensorType::get(getStaticSizes(type.getSizes(), mlir::ShapedType::kDynamic),
                                     getElementType(type.getDType()));
}

Type ForeignLowering::getElementType(DType dtype) {
  // A builtin tensor of 4-bit floats would count them, and not their pairs.
  if (dtype == DType::U8 || dtype == DType::F4E2M1FNx2)
    return builder.getIntegerType(8, /*isSigned=*/false);
  return isInteger(dtype) ? builder.getIntegerType(getByteSize(dtype) * 8)
                          : torch::getElementType(builder.getContext(), dtype);
}

Type ForeignLowering::getScalarType(DType dtype) {
  return mlir::RankedTensorType::get({}, getElementType(dtype));
}

Value ForeignLowering::loadState(core::StateOp state) {
  if (state.getName() == randomStateName)
    refuse(state,
           format("{} has no random numbers; draw them outside, and pass them in", title.str()));
  refuse(state, format("'{}' is written and lasts from call to call, but {} has no state. "
                       "weights=arguments makes it an argument and a result",
                       state.getName().str(), title.str()));
}

void ForeignLowering::finish(FuncOp made) {
  using Equivalence = mlir::OperationEquivalence;
  made.walk<mlir::WalkOrder::PreOrder>([](mlir::Block *block) {
    std::unordered_multimap<size_t, Operation *> earlier;
    for (Operation &op : *block) {
      if (op.getNumRegions() > 0)
        continue;
      size_t hash =
          Equivalence::computeHash(&op, Equivalence::directHashValue, Equivalence::ignoreHashValue,
                                   Equivalence::IgnoreLocations);
      auto [first, end] = earlier.equal_range(hash);
      auto same = std::find_if(first, end, [&](const auto &entry) {
        return Equivalence::isEquivalentTo(entry.second, &op, Equivalence::IgnoreLocations);
      });
      if (same == end)
        earlier.emplace(hash, &op);
      else
        op.replaceAllUsesWith(same->second);
    }
  });
}

Operation *ForeignLowering::emitOp(llvm::StringRef name, mlir::TypeRange types, ValueRange operands,
                                   Attributes attributes, unsigned regionCount) {
  mlir::OperationState state(location, (dialect + "." + name).str(), operands, types, attributes);
  for (unsigned number = 0; number < regionCount; ++number)
    state.addRegion();
  return builder.create(state);
}

mlir::Attribute ForeignLowering::spellAttribute(llvm::StringRef text) {
  return mlir::OpaqueAttr::get(builder.getStringAttr(dialect), text, builder.getNoneType());
}
