#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"
#include "rushlight/Support/Format.h"
#include "rushlight/Support/Polynomial.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <map>
#include <set>

using namespace rushlight;
using namespace rushlight::core;

/// Everything about a kernel but its name and locations. MLIR interns attributes and types, so
/// their addresses stand for them.
static std::vector<uintptr_t> getStructure(KernelOp kernel) {
  std::vector<uintptr_t> structure;
  auto add = [&](auto interned) { structure.push_back(uintptr_t(interned.getAsOpaquePointer())); };
  for (mlir::NamedAttribute attribute : kernel->getAttrDictionary())
    if (attribute.getName() != kernel.getSymNameAttrName())
      add(attribute.getValue());
  llvm::DenseMap<mlir::Value, uintptr_t> numbers;
  for (mlir::Region &body : kernel.getBodies()) {
    structure.push_back(body.front().getOperations().size());
    for (mlir::Operation &op : body.front()) {
      add(op.getName());
      add(op.getAttrDictionary());
      for (mlir::Value operand : op.getOperands())
        structure.push_back(numbers.lookup(operand));
      for (mlir::Value result : op.getResults()) {
        add(result.getType());
        numbers.try_emplace(result, numbers.size());
      }
    }
  }
  return structure;
}

/// The one load of a kernel that packs floats as they are, or null.
static LoadOp findPackedLoad(KernelOp kernel) {
  mlir::Block &body = kernel.getBodies()[0].front();
  auto load = mlir::dyn_cast<LoadOp>(body.front());
  bool isPlain = kernel.getForm() == KernelForm::Pack && body.getOperations().size() == 2 && load &&
                 load.getType().getDType() == DType::F32;
  return isPlain ? load : nullptr;
}

namespace {
/// Moves the sizes and the strides of a kernel that packs a weight into its launch.
class PackGeneralizer {
public:
  PackGeneralizer(KernelOp kernel, LaunchOp launch)
      : kernel(kernel), launch(launch), integers(launch.getIntegers()) {}

  void run() {
    before = listVariables();
    kernel.setParallel(generalizeExtents(kernel.getParallel()));
    kernel.setInner(generalizeExtents(kernel.getInner()));
    after = listVariables();
    LoadOp load = findPackedLoad(kernel);
    load.setPosition(generalize(load.getPosition()));
    launch.setIntegers(integers);
  }

private:
  Shape listVariables() {
    Shape variables = kernel.getParallelVariables();
    llvm::append_range(variables, kernel.getInnerVariables());
    return variables;
  }

  /// A stride of 1 stays, as it decides how the kernel reads.
  SymInt pass(int64_t number) {
    if (std::abs(number) <= 1)
      return number;
    integers.emplace_back(std::abs(number));
    SymInt symbol = SymInt::symbol(format("p{}", integers.size() - 1), 2);
    return number < 0 ? -symbol : symbol;
  }

  Shape generalizeExtents(Shape extents) {
    for (SymInt &extent : extents)
      extent = pass(extent.getConstantTerm());
    return extents;
  }

  SymInt generalize(SymInt position) {
    SymInt sum;
    for (const sym::Term &term : sym::toTerms(position)) {
      SymInt product = pass(term.coefficient);
      for (const sym::Atom *atom : term.factors) {
        if (atom->kind != sym::Atom::FloorDiv) {
          product = product * sym::fromAtom(atom).substitute([&](SymInt variable) {
            return after[llvm::find(before, variable) - before.begin()];
          });
          continue;
        }
        SymInt dividend = generalize(atom->lhs);
        product = product * floorDiv(dividend, generalize(atom->rhs));
      }
      sum = sum + product;
    }
    return sum;
  }

  KernelOp kernel;
  LaunchOp launch;
  /// The variables of the loops, with the old bounds and with the new.
  Shape integers, before, after;
};
} // namespace

/// Weights are packed once, so kernels that know their sizes save less time than they take to
/// compile, unless they are few. Each kernel still has one launch.
static void generalizePacking(mlir::ModuleOp module) {
  constexpr size_t maxSpecialized = 6;
  mlir::SymbolTable symbols(module);
  auto load = symbols.lookup<mlir::func::FuncOp>(loadFunctionName);
  if (!load)
    return;
  llvm::SmallVector<std::pair<KernelOp, LaunchOp>> packs;
  std::set<std::vector<uintptr_t>> structures;
  for (LaunchOp launch : load.getOps<LaunchOp>())
    if (auto kernel = symbols.lookup<KernelOp>(launch.getKernel());
        findPackedLoad(kernel) && launch.getIntegers().empty()) {
      packs.emplace_back(kernel, launch);
      structures.insert(getStructure(kernel));
    }
  if (structures.size() > maxSpecialized)
    for (auto [kernel, launch] : packs)
      PackGeneralizer(kernel, launch).run();
}

static void shareKernels(mlir::ModuleOp module) {
  generalizePacking(module);
  std::map<std::vector<uintptr_t>, mlir::StringAttr> names;
  llvm::DenseMap<mlir::StringAttr, mlir::StringAttr> renamed;
  for (KernelOp kernel : llvm::make_early_inc_range(module.getOps<KernelOp>())) {
    auto [entry, isFirst] = names.try_emplace(getStructure(kernel));
    if (isFirst)
      entry->second = mlir::StringAttr::get(
          module.getContext(), "rushlight." + kernel.getFormName() + llvm::Twine(names.size() - 1));
    renamed[kernel.getSymNameAttr()] = entry->second;
    if (isFirst)
      kernel.setSymNameAttr(entry->second);
    else
      kernel.erase();
  }
  module.walk([&](LaunchOp launch) {
    if (mlir::StringAttr name = renamed.lookup(launch.getKernelAttr().getAttr()))
      launch.setKernel(name);
  });
}

std::unique_ptr<mlir::Pass> core::createShareKernelsPass() {
  return makePass("rushlight-share-kernels", "Keep one of each set of equal kernels", shareKernels);
}
