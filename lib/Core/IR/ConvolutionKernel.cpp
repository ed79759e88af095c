#include "rushlight/Core/ConvolutionKernel.h"

#include "rushlight/Support/Error.h"

#include "mlir/IR/Builders.h"

using namespace rushlight;
using namespace rushlight::core;

static constexpr llvm::StringLiteral kindKey = "core.kind", groupsKey = "core.groups";
static constexpr std::array lists = {
    std::pair("core.strides", &ConvolutionKernel::strides),
    std::pair("core.dilations", &ConvolutionKernel::dilations),
    std::pair("core.before", &ConvolutionKernel::before),
    std::pair("core.after", &ConvolutionKernel::after),
};

std::optional<ConvolutionKernel> ConvolutionKernel::of(ConvolutionOp op) {
  bool isStatic = true;
  auto read = [&](llvm::ArrayRef<SymInt> values) {
    isStatic &= llvm::all_of(values, std::mem_fn(&SymInt::isConstant));
    return llvm::map_to_vector(values, std::mem_fn(&SymInt::getConstantTerm));
  };
  bool hasWeights = !llvm::is_contained(read(getTensorType(op.getWeight()).getSizes()), 0);
  ConvolutionKernel kernel{op.getKind(),          read(op.getGroups()).front(),
                           read(op.getStrides()), read(op.getDilations()),
                           read(op.getBefore()),  read(op.getAfter())};
  return isStatic && hasWeights && !op.getChannelsFirst() ? std::optional(kernel) : std::nullopt;
}

ConvolutionKernel ConvolutionKernel::of(KernelOp kernel) {
  auto require = [&](auto found) {
    if (!found)
      fail("the kernel '{}' does not describe its convolution", kernel.getSymName().str());
    return found;
  };
  llvm::StringRef kind = require(kernel->getAttrOfType<mlir::StringAttr>(kindKey));
  ConvolutionKernel result{*require(parseConvolutionKind(kind)),
                           require(kernel->getAttrOfType<mlir::IntegerAttr>(groupsKey)).getInt()};
  for (auto [key, list] : lists)
    llvm::append_range(result.*list,
                       require(kernel->getAttrOfType<mlir::DenseI64ArrayAttr>(key)).asArrayRef());
  return result;
}

void ConvolutionKernel::attachTo(KernelOp kernel) const {
  mlir::Builder builder(kernel);
  kernel->setDiscardableAttr(kindKey, builder.getStringAttr(toString(kind)));
  kernel->setDiscardableAttr(groupsKey, builder.getI64IntegerAttr(groups));
  for (auto [key, list] : lists)
    kernel->setDiscardableAttr(key, builder.getDenseI64ArrayAttr(this->*list));
}
