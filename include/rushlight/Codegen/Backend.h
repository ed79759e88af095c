#pragma once

#include "rushlight/Core/Limits.h"
#include "rushlight/Runtime/Plan.h"
#include "rushlight/Runtime/Requirements.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace rushlight::codegen {

/// All that the compiler knows about one device. The pipeline asks for these in their order here.
class Backend {
public:
  using Pass = std::unique_ptr<mlir::Pass>;

  virtual ~Backend() = default;

  /// Differs between two back ends that could generate different code. It keys the code cache.
  virtual std::string getFingerprint() const = 0;
  /// Throws Error unless this machine can run the code.
  virtual void requireRunnable() const = 0;

  /// For the passes of `Core`.
  virtual core::Limits getLimits() const = 0;

  /// Chooses algorithms for convolutions. What it spells out is then optimised like any other ops.
  virtual Pass createLoweringPass() const = 0;
  /// The last rewrite before constant work moves to load time, where weights get their layouts.
  /// Quantised operands have been recognised by now. It must leave no convolution.
  virtual Pass createPackingPass() const = 0;

  /// Follows fusion, while each launch has a kernel to itself. It may split a launch in several,
  /// with temporaries between them.
  virtual Pass createSplittingPass() const = 0;

  /// Replaces each kernel with a module of that name, whose attributes say how to launch it.
  /// Without `optimize`, the plainest code will do.
  virtual Pass createEmissionPass(bool optimize) const = 0;
  /// Takes those modules to the LLVM dialect.
  virtual Pass createLLVMLoweringPass() const = 0;

  /// The code of all kernels, as the runtime's `Device` loads it.
  virtual std::string link(mlir::ModuleOp program) const = 0;
  /// The same for people to read.
  virtual std::string listLLVM(mlir::ModuleOp program) const = 0;
  virtual std::string listAssembly(mlir::ModuleOp program) const = 0;
  /// What a machine must have to run that code.
  virtual Requirements getRequirements(mlir::ModuleOp program) const = 0;
};

/// The attributes of an emitted kernel's module, in terms of its integers: a SizeAttr for
/// `Launch::itemCount`, and a SizesAttr for `Launch::configuration`.
constexpr llvm::StringLiteral itemsAttrName = "core.items";
constexpr llvm::StringLiteral configurationAttrName = "core.configuration";

/// On a program whose kernels are emitted: the name of the target, for `rushlight-opt`.
constexpr llvm::StringLiteral targetAttrName = "core.target";

/// The bytecode for the functions of a program whose memory is planned and whose kernels are
/// emitted. It is the same for every back end.
Plan buildPlan(mlir::ModuleOp program);

} // namespace rushlight::codegen
