/// Replaces each group of primitives with a kernel and its launch.
#include "GroupLoops.h"
#include "KernelBuilder.h"
#include "Transforms/UniqueOps.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Contraction.h"
#include "rushlight/Core/ConvolutionKernel.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"
#include "rushlight/Core/Selection.h"
#include "rushlight/Support/Error.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

static std::vector<Axis> makeAxes(llvm::StringRef prefix, llvm::ArrayRef<SymInt> extents) {
  std::vector<Axis> axes;
  for (auto [variable, extent] : llvm::zip(getVariables(prefix, extents), extents))
    axes.push_back({variable, extent});
  return axes;
}

static Indices getVariables(llvm::ArrayRef<Axis> axes) {
  Indices variables;
  for (const Axis &axis : axes)
    variables.push_back(axis.variable);
  return variables;
}

namespace {
/// Builds the bodies of one group by asking for elements, starting with the root's.
class GroupEmitter {
public:
  GroupEmitter(const Group &group, const Grouping &grouping, KernelTable &kernels)
      : group(group), grouping(grouping), kernels(kernels), results({group.root}) {
    llvm::append_range(results, group.stored);
    if (group.rows)
      llvm::append_range(results, group.rows->stored);
  }

  /// The ops that the launch's results stand for.
  llvm::ArrayRef<Operation *> getResults() const { return results; }

  LaunchOp emit() {
    if (auto pack = mlir::dyn_cast<PackOp>(group.root))
      emitPack(pack);
    else if (auto sort = mlir::dyn_cast<SortOp>(group.root))
      emitSort(sort);
    else if (auto fourier = mlir::dyn_cast<FourierOp>(group.root))
      emitFourier(fourier);
    else if (group.rows)
      emitAttention(group.rows->matmul, group.matmul);
    else if (group.matmul)
      emitMatmul(group.matmul);
    else if (group.convolution)
      emitConvolution(group.convolution);
    else
      emitLoop();
    Value target = mlir::isa<InsertOp, ScatterOp>(group.root) ? group.root->getOperand(0) : Value();
    mlir::OpBuilder caller(group.root);
    LaunchOp launch =
        kernel->finish(caller, target && !target.getDefiningOp<UndefinedOp>() ? target : Value());
    // A profile charges the launch to the op that comes first here.
    mlir::Location main = group.matmul        ? group.matmul->getLoc()
                          : group.convolution ? group.convolution->getLoc()
                                              : launch.getLoc();
    origins.insert(origins.begin(), {main, launch.getLoc()});
    launch->setLoc(caller.getFusedLoc(origins));
    return launch;
  }

private:
  void startKernel(KernelForm form, llvm::ArrayRef<Axis> parallel, llvm::ArrayRef<Axis> inner,
                   size_t bodyCount) {
    kernel.emplace(kernels, group.root->getLoc(), form, parallel, inner, bodyCount);
    for (Operation *op : results)
      kernel->addResult(getTensorType(op->getResult(0)));
  }

  void emitLoop() {
    startKernel(KernelForm::Loop, group.parallel, group.inner, 1);
    emitResults(group.rootIndices);
  }

  void emitPack(PackOp op) {
    Shape sizes = op.getInput().getType().getShape();
    std::vector<Axis> inner = makeAxes(".r", sizes.end()[-2]);
    sizes.erase(sizes.end() - 2);
    std::vector<Axis> parallel = makeAxes(".i", sizes);
    startKernel(KernelForm::Pack, parallel, inner, 1);
    Indices indices = getVariables(parallel);
    indices.insert(indices.end() - 1, inner[0].variable);
    kernel->create<YieldOp>(getElement(op.getInput(), indices));
    kernel->getKernel().setLayoutAttr(op.getLayout());
    kernel->addPointerToResult(0);
  }

  void emitSort(SortOp op) {
    std::vector<Axis> parallel = makeAxes(".i", op.getType().getSizes());
    std::vector<Axis> inner = makeAxes(".r", op.getKeys().getType().getSizes().back());
    startKernel(KernelForm::Sort, parallel, inner, 1);
    Indices indices = getVariables(parallel);
    indices.back() = inner[0].variable;
    emitOperand(0, op.getKeys(), indices, &group);
    kernel->addPointerToResult(0);
    auto readsOnlyLast = [&](Operation *user) {
      auto slice = mlir::dyn_cast<SliceOp>(user);
      return slice && slice.getStarts().back() == parallel.back().extent - 1 &&
             slice.getType().getSizes().back() == 1;
    };
    if (llvm::all_of(op->getUsers(), readsOnlyLast))
      kernel->getKernel()->setAttr(selectsOneAttrName, mlir::UnitAttr::get(op.getContext()));
  }

  /// The template transforms forward. The inverse is that between two conjugations.
  void emitFourier(FourierOp op) {
    std::vector<Axis> parallel = makeAxes(".i", op.getType().getSizes());
    std::vector<Axis> inner =
        makeAxes(".r", {op.getInput().getType().getSizes()[1], op.getLength()});
    startKernel(KernelForm::Fourier, parallel, inner, 2);
    auto orient = [&](Value element) -> Value {
      if (!op.getInverse() || !isComplex(getTensorType(element).getDType()))
        return element;
      Value real = kernel->create<MapOp>(MapKind::Real, element);
      Value imag = kernel->create<MapOp>(MapKind::Imag, element);
      imag = kernel->create<MapOp>(MapKind::Neg, imag);
      return kernel->create<MapOp>(MapKind::Complex, mlir::ValueRange{real, imag});
    };
    Indices frequency = getVariables(parallel), point = frequency;
    point[1] = inner[0].variable;
    kernel->create<YieldOp>(orient(getElement(op.getInput(), point)));
    startBody(1, &group);
    Value product = kernel->create<ProductOp>(kernel->getScalarType(op.getType().getDType()));
    kernel->store(0, linearize(frequency, op.getType().getSizes()), orient(product));
  }

  void emitMatmul(MatmulOp op) {
    std::vector<Axis> parallel = makeAxes(".i", op.getType().getSizes());
    std::vector<Axis> inner = makeAxes(".r", op.getLhs().getType().getSizes().back());
    startKernel(KernelForm::Matmul, parallel, inner, 3);
    kernel->getKernel().setLayoutAttr(op.getLayoutAttr());
    Indices result = getVariables(parallel), lhs = result, rhs = result;
    lhs.back() = rhs.end()[-2] = inner[0].variable;
    emitOperand(0, op.getLhs(), lhs);
    // A quantised operand keeps its body, which says where its scales are.
    if (op.isPacked() && !skipViews(op.getRhs()).getDefiningOp<DequantizeOp>())
      emitPackedOperand(1, op.getRhs(), rhs);
    else
      emitOperand(1, op.getRhs(), rhs);
    startBody(2, &group);
    emitResults(*followViews(result, op.getType().getSizes(), group.viewsToRoot));
  }

  void emitConvolution(ConvolutionOp op) {
    std::optional<ConvolutionKernel> form = ConvolutionKernel::of(op);
    if (!form)
      fail("this convolution cannot be a kernel; an earlier pass should have expanded it");
    Shape extents;
    for (Value operand : op->getOperands())
      llvm::append_range(extents, getTensorType(operand).getSizes());
    std::vector<Axis> parallel = makeAxes(".i", op.getType().getSizes());
    std::vector<Axis> inner = makeAxes(".r", extents);
    startKernel(KernelForm::Convolution, parallel, inner, op->getNumOperands() + 1);
    form->attachTo(kernel->getKernel());
    llvm::ArrayRef<Axis> rest = inner;
    for (auto [number, operand] : llvm::enumerate(op->getOperands())) {
      int64_t rank = getTensorType(operand).getRank();
      emitOperand(number, operand, getVariables(rest.take_front(rank)));
      rest = rest.drop_front(rank);
    }
    startBody(op->getNumOperands(), &group);
    emitResults(*followViews(getVariables(parallel), op.getType().getSizes(), group.viewsToRoot));
  }

  void emitAttention(MatmulOp first, MatmulOp second) {
    std::vector<Axis> parallel = makeAxes(".i", second.getType().getSizes());
    std::vector<Axis> inner = makeAxes(
        ".r", {first.getType().getSizes().back(), first.getLhs().getType().getSizes().back()});
    startKernel(KernelForm::Attention, parallel, inner, 5);
    emitOperand(2, second.getLhs(), group.rows->rootIndices, group.rows.get());
    kernel->getKernel().setSoftmax(yieldsSoftmax(second.getLhs()));
    Indices query = productIndices, key = productIndices;
    query.back() = key.end()[-2] = inner[1].variable;
    emitOperand(0, first.getLhs(), query);
    emitOperand(1, first.getRhs(), key);
    Indices result = getVariables(parallel), value = result;
    value.end()[-2] = inner[0].variable;
    emitOperand(3, second.getRhs(), value);
    startBody(4, &group);
    emitResults(*followViews(result, second.getType().getSizes(), group.viewsToRoot));
  }

  /// Whether the body that was just emitted for `probabilities` is their softmax and no more.
  bool yieldsSoftmax(Value probabilities) {
    const std::optional<Softmax> &softmax = group.softmax;
    if (!softmax || !softmax->hasProbabilities(probabilities))
      return false;
    auto hasOneElement = [&](Value step) { return elements[step].size() == 1; };
    auto isAccumulated = [&](Value step) {
      return elements[step].front().second.getDefiningOp<AccumulateOp>() != nullptr;
    };
    return llvm::all_of(
               std::array{softmax->scores, softmax->max, softmax->exponentials, softmax->total},
               hasOneElement) &&
           isAccumulated(softmax->max) && isAccumulated(softmax->total) &&
           llvm::range_size(kernel->getKernel().getBodies()[2].getOps<AccumulateOp>()) == 2;
  }

  /// The body computes the members of `owner`, if there is one.
  void startBody(size_t number, const Group *owner) {
    current = owner;
    kernel->startBody(number);
    elements.clear();
  }

  void emitOperand(size_t body, Value operand, const Indices &indices,
                   const Group *owner = nullptr) {
    startBody(body, owner);
    Value element = getElement(operand, indices);
    DType wide = getTensorType(element).getDType();
    if (MatmulOp matmul = group.matmul)
      wide = matmul.getType().getDType();
    if (wide != getTensorType(element).getDType())
      element = kernel->create<CastOp>(kernel->getScalarType(wide), element);
    kernel->create<YieldOp>(element);
  }

  void emitPackedOperand(size_t body, Value operand, Indices indices) {
    startBody(body, nullptr);
    llvm::ArrayRef<SymInt> sizes = getTensorType(operand).getSizes();
    indices.resize(indices.size() - 2);
    for (auto [index, size] : llvm::zip(indices, sizes))
      index = size == 1 ? 0 : index;
    indices.resize(sizes.size(), 0);
    kernel->create<YieldOp>(getElement(operand, indices));
  }

  void emitResults(const Indices &indices) {
    Operation *writer = group.update.writer;
    auto store = [&](Indices place, Value element, Combiner combiner = Combiner::Replace) {
      for (Operation *view : group.update.views)
        place = getViewedIndices(view, place);
      kernel->store(0, linearize(place, getTensorType(group.root->getResult(0)).getSizes()),
                    element, combiner);
    };
    if (auto insert = mlir::dyn_cast<InsertOp>(writer)) {
      store(sliceIndices(indices, insert.getStarts(), insert.getSteps()),
            getElement(insert.getUpdate(), indices));
    } else if (auto scatter = mlir::dyn_cast<ScatterOp>(writer)) {
      Indices place = getIndexed(scatter.getType(), scatter.getIndices(), indices);
      store(place, getElement(scatter.getUpdate(), indices), scatter.getCombiner());
    } else {
      store(indices, compute(group.root, indices));
    }
    for (Operation *sibling : group.siblings)
      getElement(sibling->getResult(0), getSiblingIndices(group, sibling, indices));
    RUSHLIGHT_ASSERT(storedSoFar.size() + 1 == results.size());
  }

  /// The indices into `whole` of the element that a gather or scatter pairs with `indices`.
  Indices getIndexed(TensorType whole, mlir::ValueRange indexTensors, const Indices &indices) {
    size_t rank = getTensorType(indexTensors[0]).getRank();
    Indices leading(indices.begin(), indices.begin() + rank), result;
    auto isIota = [&](Value tensor) { return findIotaElement(tensor, leading).has_value(); };
    // An iota goes into the position, which may then be contiguous. But a scatter runs in order
    // only if it keeps an index.
    bool hasData = !llvm::all_of(indexTensors, isIota);
    for (auto [tensor, size] : llvm::zip(indexTensors, whole.getSizes()))
      result.push_back(hasData && isIota(tensor)
                           ? *findIotaElement(tensor, leading)
                           : kernel->bindIndex(getElement(tensor, leading), size));
    result.insert(result.end(), indices.begin() + rank, indices.end());
    return result;
  }

  Value getElement(Value value, const Indices &indices) {
    for (auto &[known, element] : elements[value])
      if (known == indices)
        return element;
    Operation *op = value.getDefiningOp();
    TensorType type = getTensorType(value);
    bool isComputed =
        (current && current->members.contains(op)) || grouping.recomputed.contains(op);
    Value element = isComputed
                        ? compute(op, indices)
                        : kernel->load(value, type.getDType(), linearize(indices, type.getSizes()));
    const auto *stored = llvm::find(results, op);
    if (stored != results.end() && storedSoFar.insert(op).second)
      kernel->store(stored - results.begin(), linearize(indices, type.getSizes()), element);
    elements[value].emplace_back(indices, element);
    return element;
  }

  Value compute(Operation *op, const Indices &indices) {
    if (isView(op))
      return getElement(op->getOperand(0), getViewedIndices(op, indices));
    origins.push_back(op->getLoc());
    DType dtype = getTensorType(op->getResult(0)).getDType();
    TensorType type = kernel->getScalarType(dtype);
    auto here = [&](Value operand) { return getElement(operand, indices); };
    auto accumulate = [&](Combiner combiner, Value element, bool running) -> Value {
      if (current->inner.empty())
        return element;
      return kernel->create<AccumulateOp>(type, combiner, element, running);
    };
    return llvm::TypeSwitch<Operation *, Value>(op)
        .Case([&](ConstantOp constant) -> Value {
          // LLVM merges the masks that unpack a quantised operand, if it can see them.
          if (!current && isInteger(dtype) && llvm::isMask_64(constant.getBits()))
            return kernel->create<CastOp>(type, kernel->size(int64_t(constant.getBits())));
          return kernel->constant(dtype, constant.getBits());
        })
        .Case([&](UndefinedOp) { return kernel->constant(dtype, 0); })
        .Case([&](SizeOp size) { return kernel->size(size.getValue()); })
        .Case([&](IotaOp) { return kernel->size(indices[0]); })
        .Case([&](CastOp cast) { return kernel->create<CastOp>(type, here(cast.getInput())); })
        .Case([&](MapOp map) {
          Value element =
              kernel->create<MapOp>(map.getKind(), llvm::map_to_vector(map.getInputs(), here));
          if (mlir::Attribute contracts = map->getDiscardableAttr(contractsAttrName))
            element.getDefiningOp()->setDiscardableAttr(contractsAttrName, contracts);
          return element;
        })
        .Case([&](MaterializeOp copy) { return here(copy.getInput()); })
        .Case([&](DequantizeOp quantized) {
          Indices block = indices;
          block.end()[-2] = floorDiv(block.end()[-2], quantized.getFormat().size);
          auto ofBlock = [&](Value operand) {
            return operand ? getElement(operand, block) : Value();
          };
          Value code = here(quantized.getCodes()), scale = ofBlock(quantized.getScales());
          return kernel->create<DequantizeOp>(type, quantized.getFormat(), code, scale,
                                              ofBlock(quantized.getOffsets()));
        })
        .Case([&](GuardOp guard) {
          Value input = here(guard.getInput());
          return kernel->guard(guard, input, here(guard.getValid()));
        })
        .Case([&](GatherOp gather) {
          Value input = gather.getInput();
          return getElement(input, getIndexed(getTensorType(input), gather.getIndices(), indices));
        })
        .Case([&](ReduceOp reduce) {
          Indices all = getReducedIndices(reduce, indices, getVariables(current->inner));
          return accumulate(reduce.getCombiner(), getElement(reduce.getInput(), all), false);
        })
        .Case([&](ScanOp scan) {
          return accumulate(scan.getCombiner(), here(scan.getInput()), true);
        })
        .Case<MatmulOp, ConvolutionOp>([&](auto) {
          productIndices = indices;
          return kernel->create<ProductOp>(type);
        })
        .Default([](Operation *other) -> Value {
          fail("'{}' cannot be part of a kernel; an earlier pass should have removed it",
               other->getName().getStringRef().str());
        });
  }

  const Group &group;
  const Grouping &grouping;
  KernelTable &kernels;
  llvm::SmallVector<Operation *> results;
  const Group *current = &group;
  /// Where the last body asked for its matmul's product.
  Indices productIndices;
  std::optional<KernelBuilder> kernel;
  llvm::DenseMap<Value, llvm::SmallVector<std::pair<Indices, Value>, 1>> elements;
  llvm::SmallPtrSet<Operation *, 4> storedSoFar;
  /// Where the ops that it computes come from, which a profile shows.
  llvm::SmallVector<mlir::Location> origins;
};
} // namespace

/// Moves each alias to just after its source, which may now be computed later than before.
static void sinkAliases(mlir::Block &body) {
  auto aliases =
      llvm::filter_to_vector(llvm::make_pointer_range(body), llvm::IsaPred<ReshapeOp, BitcastOp>);
  for (Operation *alias : aliases)
    if (Operation *source = alias->getOperand(0).getDefiningOp())
      alias->moveAfter(source);
}

static void fuse(mlir::Block &body, KernelTable &kernels, const Limits::Fusion &limits,
                 bool merge) {
  Grouping grouping = groupOps(body, limits, merge);
  // Groups look through the primitives, so these stay until all launches are built.
  llvm::SmallVector<std::pair<Operation *, Value>> replacements;
  for (const std::unique_ptr<Group> &group : grouping.groups) {
    GroupEmitter emitter(*group, grouping, kernels);
    for (auto [op, result] : llvm::zip(emitter.getResults(), emitter.emit().getResults()))
      replacements.emplace_back(op, result);
  }
  for (auto [op, result] : replacements)
    op->getResult(0).replaceAllUsesWith(result);
  // The launches now stand for the guards.
  for (GuardOp guard : body.getOps<GuardOp>())
    guard->removeDiscardableAttr(requiredAttrName);
  sinkAliases(body);
  dropDeadOps(body);
}

std::unique_ptr<mlir::Pass> core::createFusePass(const Limits &limits, bool merge) {
  return makePass("rushlight-fuse", "Group primitives into kernels", [=](mlir::ModuleOp module) {
    KernelTable kernels(module);
    for (auto function : llvm::to_vector(module.getOps<mlir::func::FuncOp>()))
      fuse(function.front(), kernels, limits.fusion, merge);
  });
}
