#include "BriefKernels.h"

#include "rushlight/Core/Control.h"
#include "rushlight/Support/Polynomial.h"

#include <cmath>

using namespace rushlight;
using namespace rushlight::core;
using mlir::func::FuncOp;

/// Optimising a kernel takes about as long as it saves on this many cycles.
static constexpr double maxLoadTimeCycles = 16e6;
/// Unoptimised code takes a few times as long, so a call may lose about 1%.
static constexpr double maxShareOfCall = 0.004;

namespace {
/// Computes in doubles, as an estimate for large sizes would wrap.
struct Estimator {
  double constant(int64_t value) { return double(value); }
  double add(double lhs, double rhs) { return lhs + rhs; }
  double multiply(double lhs, double rhs) { return lhs * rhs; }

  double atom(const sym::Atom *atom) {
    if (atom->kind == sym::Atom::Symbol)
      return getValue(sym::fromAtom(atom));
    double lhs = sym::fold(atom->lhs, *this), rhs = sym::fold(atom->rhs, *this);
    switch (atom->kind) {
    case sym::Atom::FloorDiv:
      return rhs == 0 ? 0 : std::floor(lhs / rhs);
    case sym::Atom::IsNonNegative:
      return lhs >= 0;
    case sym::Atom::IsZero:
      return lhs == 0;
    default:
      return atom->kind == sym::Atom::Min ? std::min(lhs, rhs) : std::max(lhs, rhs);
    }
  }

  std::function<double(SymInt)> getValue;
};

/// Values for the sizes of a function's arguments, and for those that come from data.
struct Guess {
  int64_t given, fromData;
};
} // namespace

static llvm::StringMap<double> addUpCycles(FuncOp function, const llvm::StringMap<SymInt> &cycles,
                                           Guess guess) {
  Estimator caller{[&](SymInt symbol) {
    Range range = symbol.getRange();
    return std::clamp(usesDefinedSymbol(symbol) ? guess.fromData : guess.given, range.min,
                      range.max);
  }};
  llvm::StringMap<double> totals;
  for (LaunchOp launch : function.getOps<LaunchOp>()) {
    Estimator kernel{[&](SymInt symbol) {
      return sym::fold(launch.getIntegers()[*getIntegerNumber(symbol)], caller);
    }};
    totals[launch.getKernel()] += std::abs(sym::fold(cycles.lookup(launch.getKernel()), kernel));
  }
  return totals;
}

/// For each kernel that a call launches, its greatest share of one, at small and large sizes.
static llvm::StringMap<double> findShares(mlir::ModuleOp program,
                                          const llvm::StringMap<SymInt> &cycles) {
  constexpr int64_t many = 1 << 20;
  constexpr std::array<Guess, 6> guesses = {
      {{1, 32}, {32, 32}, {1024, 1024}, {1, many}, {1024, many}, {1024, 32}}};
  llvm::StringMap<double> shares;
  for (FuncOp function : program.getOps<FuncOp>()) {
    if (function.getName() == loadFunctionName)
      continue;
    for (Guess guess : guesses) {
      llvm::StringMap<double> totals = addUpCycles(function, cycles, guess);
      double all = 1;
      for (const auto &[name, total] : totals)
        all += total;
      for (const auto &[name, total] : totals)
        shares[name] = std::max(shares[name], total / all);
    }
  }
  return shares;
}

llvm::StringSet<> codegen::findBriefKernels(mlir::ModuleOp program,
                                            const llvm::StringMap<SymInt> &cycles) {
  llvm::StringMap<double> shares = findShares(program, cycles), loading;
  if (auto load = program.lookupSymbol<FuncOp>(loadFunctionName))
    loading = addUpCycles(load, cycles, {});
  std::vector<std::pair<double, llvm::StringRef>> candidates;
  for (llvm::StringRef name : cycles.keys())
    if (loading.lookup(name) <= maxLoadTimeCycles)
      candidates.emplace_back(shares.lookup(name), name);
  llvm::sort(candidates);
  llvm::StringSet<> brief;
  double sum = 0;
  for (auto [share, name] : candidates)
    if (sum += share; sum <= maxShareOfCall)
      brief.insert(name);
  return brief;
}
