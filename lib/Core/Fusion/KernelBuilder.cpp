#include "KernelBuilder.h"

#include "rushlight/Core/PassSupport.h"
#include "rushlight/Support/Error.h"
#include "rushlight/Support/Polynomial.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Value;

template <typename T>
static size_t findOrAppend(llvm::SmallVectorImpl<T> &list, const T &item) {
  size_t index = llvm::find(list, item) - list.begin();
  if (index == list.size())
    list.push_back(item);
  return index;
}

KernelBuilder::KernelBuilder(KernelTable &kernels, mlir::Location location, KernelForm form,
                             llvm::ArrayRef<Axis> parallel, llvm::ArrayRef<Axis> inner,
                             size_t bodyCount)
    : builder(location.getContext()) {
  Shape parallelExtents = declare("i", parallel), innerExtents = declare("r", inner);
  kernel =
      KernelOp::create(builder, location, "kernel", getName(form), parallelExtents, innerExtents,
                       /*pointerCount=*/0, /*layout=*/nullptr, /*softmax=*/false, bodyCount);
  for (mlir::Region &body : kernel.getBodies())
    body.emplaceBlock();
  kernels.add(kernel);
  startBody(0);
}

Shape KernelBuilder::declare(llvm::StringRef prefix, llvm::ArrayRef<Axis> axes) {
  Shape extents;
  for (const Axis &axis : axes)
    extents.push_back(localize(axis.extent));
  for (auto [axis, variable] : llvm::zip(axes, getVariables(prefix, extents)))
    variables[axis.variable] = variable;
  return extents;
}

void KernelBuilder::startBody(size_t number) {
  builder.setInsertionPointToEnd(&kernel.getBodies()[number].front());
}

namespace {
/// Rebuilds an expression with what `replace` gives in place of its atoms. It looks inside those
/// for which that is nothing.
struct AtomReplacer {
  SymInt constant(int64_t value) { return value; }
  SymInt add(SymInt lhs, SymInt rhs) { return lhs + rhs; }
  SymInt multiply(SymInt lhs, SymInt rhs) { return lhs * rhs; }

  SymInt atom(const sym::Atom *atom) {
    if (std::optional<SymInt> replaced = replace(sym::fromAtom(atom)))
      return *replaced;
    SymInt lhs = sym::fold(atom->lhs, *this), rhs = sym::fold(atom->rhs, *this);
    return sym::makeAtom(atom->kind, lhs, rhs, atom->range);
  }

  llvm::function_ref<std::optional<SymInt>(SymInt)> replace;
};
} // namespace

/// A quotient, a bound or a comparison of the caller's symbols is one integer of the launch. After
/// each strided convolution an image's size is a quotient of the last, and a kernel that had them
/// all would take long to compile, and serve no other layer.
SymInt KernelBuilder::localize(SymInt expression, llvm::SmallVectorImpl<Value> *indices) {
  auto varies = [&](SymInt symbol) {
    return variables.contains(symbol) || boundIndices.contains(symbol);
  };
  auto replace = [&](SymInt atom) -> std::optional<SymInt> {
    if (auto variable = variables.find(atom); variable != variables.end())
      return variable->second;
    if (auto bound = boundIndices.find(atom); bound != boundIndices.end()) {
      RUSHLIGHT_ASSERT(indices != nullptr);
      return getIndexSymbol(findOrAppend(*indices, bound->second));
    }
    if (llvm::any_of(atom.getSymbols(), varies))
      return std::nullopt;
    auto [entry, isNew] = symbols.try_emplace(atom);
    if (isNew) {
      // A bound this large tells nothing, and would only keep equal kernels apart.
      constexpr int64_t leastHuge = int64_t(1) << 32;
      Range range = atom.getRange();
      entry->second =
          SymInt::symbol(format("p{}", integers.size()), range.min,
                         range.max < leastHuge ? range.max : std::max(range.max, maxSize));
      integers.push_back(atom);
    }
    return entry->second;
  };
  AtomReplacer replacer{replace};
  // The substitution simplifies the atoms that were rebuilt.
  return sym::fold(expression, replacer).substitute(std::identity());
}

Value KernelBuilder::constant(DType dtype, uint64_t bits) {
  integers.emplace_back(int64_t(bits));
  return create<ParameterOp>(getScalarType(dtype), integers.size() - 1);
}

Value KernelBuilder::size(SymInt value) {
  return create<SizeOp>(getScalarType(DType::I64), localize(value));
}

Value KernelBuilder::guard(GuardOp original, Value input, Value valid) {
  MessageAttr message = original.getMessageAttr();
  RUSHLIGHT_ASSERT(message != nullptr);
  faults.push_back(placeMessage(message, original.getLoc()));
  auto op = create<GuardOp>(input.getType(), input, valid, MessageAttr());
  op->setDiscardableAttr(faultAttrName, builder.getI64IntegerAttr(faults.size() - 1));
  return op;
}

SymInt KernelBuilder::bindIndex(Value index, SymInt size) {
  SymInt symbol = SymInt::symbol(format(".x{}", boundIndices.size()), 0, size - 1);
  boundIndices[symbol] = index;
  return symbol;
}

KernelBuilder::Access KernelBuilder::addAccess(bool isResult, size_t tensor, DType dtype,
                                               SymInt position) {
  std::vector<sym::Term> fixedTerms = sym::toTerms(position);
  std::erase_if(fixedTerms, [&](const sym::Term &term) {
    return llvm::any_of(sym::fromTerms({term}).getSymbols(), [&](SymInt symbol) {
      return variables.contains(symbol) || boundIndices.contains(symbol);
    });
  });
  SymInt offset = sym::fromTerms(std::move(fixedTerms));
  Access access{findOrAppend(pointers, {isResult, tensor, offset * getByteSize(dtype)})};
  access.position = localize(position - offset, &access.indices);
  return access;
}

Value KernelBuilder::load(Value tensor, DType dtype, SymInt position) {
  Access access = addAccess(/*isResult=*/false, findOrAppend(inputs, tensor), dtype, position);
  return create<LoadOp>(getScalarType(dtype), access.pointer, access.position, access.indices);
}

size_t KernelBuilder::addResult(TensorType type) {
  resultTypes.push_back(type);
  return resultTypes.size() - 1;
}

void KernelBuilder::store(size_t result, SymInt position, Value value, Combiner combiner) {
  Access access = addAccess(/*isResult=*/true, result, getTensorType(value).getDType(), position);
  create<StoreOp>(combiner, value, access.pointer, access.position, access.indices);
}

void KernelBuilder::addPointerToResult(size_t result) {
  pointers.push_back({/*isResult=*/true, result, 0});
}

LaunchOp KernelBuilder::finish(mlir::OpBuilder &caller, Value target) {
  kernel.setPointerCount(pointers.size());
  llvm::SmallVector<int64_t> tensors;
  Shape offsets;
  for (const Pointer &pointer : pointers) {
    tensors.push_back(pointer.tensor + (pointer.isResult ? inputs.size() : 0));
    offsets.push_back(pointer.byteOffset);
  }
  return LaunchOp::create(caller, kernel.getLoc(), resultTypes, kernel.getSymName(), inputs, target,
                          tensors, offsets, integers, builder.getArrayAttr(faults), SizesAttr());
}

Value core::launchCopy(KernelTable &kernels, mlir::OpBuilder &caller, Value source, Value target) {
  TensorType type = getTensorType(source);
  SymInt count = type.getElementCount();
  SymInt position = getVariables(".i", count).front();
  KernelBuilder kernel(kernels, source.getLoc(), KernelForm::Loop, Axis{position, count}, {}, 1);
  kernel.store(kernel.addResult(type), position, kernel.load(source, type.getDType(), position));
  return kernel.finish(caller, target).getResult(0);
}
