/// It takes mlir-opt's flags but has its own driver, because MlirOptMain offers no way to replace
/// the parser.
#include "rushlight/Driver/Optimizer.h"

#include "Diagnostics.h"
#include "rushlight/Driver/Pipeline.h"
#include "rushlight/Export/Export.h"
#include "rushlight/Formats/Saving.h"
#include "rushlight/Onnx/Model.h"
#include "rushlight/Onnx/Reader.h"
#include "rushlight/Support/Printable.h"
#include "rushlight/Torch/Reader.h"
#include "rushlight/Torch/Writer.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/InitLLVM.h>
#include <llvm/Support/StringSaver.h>
#include <llvm/Support/WithColor.h>
#include <mlir/Pass/PassManager.h>
#include <mlir/Pass/PassRegistry.h>
#include <mlir/Support/FileUtilities.h>
#include <mlir/Support/Timing.h>
#include <mlir/Tools/mlir-opt/MlirOptMain.h>
#include <mlir/Transforms/Passes.h>

using mlir::LogicalResult;

namespace {

class Optimizer {
public:
  Optimizer(const mlir::DialectRegistry &registry, rushlight::torch::ReadOptions readOptions)
      : registry(registry), readOptions(readOptions),
        config(mlir::MlirOptMainConfig::createFromCLOptions()) {}

  LogicalResult run(const std::string &inputPath, const std::string &outputPath);

private:
  LogicalResult processChunk(const llvm::MemoryBuffer &chunk, llvm::MemoryBufferRef file,
                             llvm::raw_ostream &output);
  LogicalResult processOnnx(llvm::MemoryBufferRef file, const std::string &inputPath,
                            const std::string &outputPath, llvm::raw_ostream &output);
  LogicalResult transformAndPrint(mlir::ModuleOp module, llvm::raw_ostream &output);

  const mlir::DialectRegistry &registry;
  rushlight::torch::ReadOptions readOptions;
  const mlir::MlirOptMainConfig config;
};

} // namespace

static LogicalResult reportError(llvm::StringRef message) {
  llvm::WithColor::error() << message << '\n';
  return mlir::failure();
}

LogicalResult Optimizer::transformAndPrint(mlir::ModuleOp module, llvm::raw_ostream &output) {
  mlir::PassManager passes(module->getName(), mlir::PassManager::Nesting::Implicit);
  passes.enableVerifier(config.shouldVerifyPasses());
  mlir::applyDefaultTimingPassManagerCLOptions(passes);
  if (failed(mlir::applyPassManagerCLOptions(passes)) || failed(config.setupPassPipeline(passes)))
    return mlir::failure();
  if (passes.empty())
    passes.addPass(rushlight::exporter::createModernizePass());
  if (failed(passes.run(module)))
    return mlir::failure();
  if (config.shouldEmitBytecode())
    return rushlight::torch::writeBytecode(module, output, config.bytecodeVersionToEmit());
  output << rushlight::torch::printProgram(module) << '\n';
  return mlir::success();
}

LogicalResult Optimizer::processChunk(const llvm::MemoryBuffer &chunk, llvm::MemoryBufferRef file,
                                      llvm::raw_ostream &output) {
  // Empty lines stand in for earlier chunks, so that diagnostics give the line in the file.
  size_t offset = chunk.getBufferStart() - file.getBufferStart();
  std::string padding(file.getBuffer().take_front(offset).count('\n'), '\n');
  auto input = llvm::MemoryBuffer::getMemBufferCopy(padding + chunk.getBuffer().str(),
                                                    file.getBufferIdentifier());

  mlir::MLIRContext context(registry);
  context.allowUnregisteredDialects(config.shouldAllowUnregisteredDialects());
  context.printOpOnDiagnostic(false);
  llvm::SourceMgr sources;
  auto process = [&] {
    auto module = rushlight::torch::readProgram(std::move(input), sources, context, readOptions);
    return module ? transformAndPrint(*module, output) : mlir::failure();
  };
  if (!config.shouldVerifyDiagnostics()) {
    mlir::SourceMgrDiagnosticHandler handler(sources, &context);
    return process();
  }
  llvm::SourceMgr expectations;
  expectations.AddNewSourceBuffer(
      llvm::MemoryBuffer::getMemBufferCopy(input->getBuffer(), input->getBufferIdentifier()), {});
  mlir::SourceMgrDiagnosticVerifierHandler handler(expectations, &context,
                                                   config.verifyDiagnosticsLevel());
  (void)process();
  return handler.verify();
}

/// The weights go into the module, as they do in torch-mlir's importer.
LogicalResult Optimizer::processOnnx(llvm::MemoryBufferRef file, const std::string &inputPath,
                                     const std::string &outputPath, llvm::raw_ostream &output) try {
  using namespace rushlight;
  ProgramFile program{Source::copy(file.getBufferIdentifier().str(), file.getBuffer())};
  WeightStore externalData;
  onnx::openModel(program, inputPath, externalData);
  if (isOrigin(outputPath, program, externalData))
    fail("writing {} would overwrite the program's weights", outputPath);
  mlir::MLIRContext context(registry);
  context.printOpOnDiagnostic(false);
  mlir::ScopedDiagnosticHandler handler(&context, [](mlir::Diagnostic &diagnostic) {
    llvm::errs() << makeLinesPrintable(render(diagnostic, llvm::SourceMgr()));
  });
  auto module = onnx::readModel(program.source, context, readOptions.keepResultNames);
  if (!module)
    return mlir::failure();
  onnx::embedWeights(*module, program.weights);
  return transformAndPrint(*module, output);
} catch (const rushlight::Error &error) {
  return reportError(rushlight::makePrintable(error.what()));
}

LogicalResult Optimizer::run(const std::string &inputPath, const std::string &outputPath) {
  if (config.shouldShowDialects()) {
    llvm::outs() << "Available Dialects: " << llvm::join(registry.getDialectNames(), ",") << '\n';
    return mlir::success();
  }
  if (config.shouldListPasses()) {
    mlir::printRegisteredPasses();
    return mlir::success();
  }
  if (!config.getIrdlFile().empty() || config.shouldRunReproducer() ||
      config.shouldVerifyRoundtrip())
    return reportError("--irdl-file, --run-reproducer and --verify-roundtrip are not supported");
  if (outputPath != "-" &&
      rushlight::isSameFile(outputPath,
                            rushlight::findOrigin(inputPath == "-" ? "/dev/stdin" : inputPath)))
    return reportError("writing " + outputPath + " would overwrite the program");
  std::string message;
  auto input = mlir::openInputFile(inputPath, &message);
  if (!input)
    return reportError(message);

  // The output is opened last, so a failure leaves an existing file as it was.
  std::string result;
  llvm::raw_string_ostream stream(result);
  auto process = [&](std::unique_ptr<llvm::MemoryBuffer> chunk, const llvm::MemoryBufferRef &file,
                     llvm::raw_ostream &output) { return processChunk(*chunk, file, output); };
  bool isOnnx = rushlight::identifyContents(input->getBuffer()) == rushlight::FileKind::Onnx;
  if (failed(isOnnx ? processOnnx(*input, inputPath, outputPath, stream)
                    : mlir::splitAndProcessBuffer(std::move(input), process, stream,
                                                  config.inputSplitMarker(),
                                                  config.outputSplitMarker())))
    return mlir::failure();
  // Passes may have printed there already, through the same buffer.
  if (outputPath == "-") {
    llvm::outs() << result;
    return mlir::success();
  }
  try {
    rushlight::OutputFiles files;
    files.create(outputPath).append(std::move(result));
    files.commit();
  } catch (const rushlight::Error &error) {
    return reportError(error.what());
  }
  return mlir::success();
}

/// Until late 2022 a pipeline did not name the op that it runs on.
static void anchorPipelines(llvm::MutableArrayRef<char *> arguments, llvm::StringSaver &saver) {
  for (size_t index = 1; index < arguments.size(); ++index) {
    auto [flag, pipeline] = llvm::StringRef(arguments[index]).split('=');
    if (flag != "-pass-pipeline" && flag != "--pass-pipeline")
      continue;
    bool isJoined = flag != arguments[index];
    if (!isJoined && ++index < arguments.size())
      pipeline = arguments[index];
    llvm::StringRef anchor = pipeline.split('(').first.trim();
    if (!pipeline.empty() && anchor != "builtin.module" && anchor != "any")
      arguments[index] = const_cast<char *>(
          saver.save((isJoined ? flag + "=" : llvm::Twine()) + "builtin.module(" + pipeline + ")")
              .data());
  }
}

int rushlight::runOptimizer(int argc, char **argv) {
  llvm::InitLLVM initialization(argc, argv);
  llvm::BumpPtrAllocator allocator;
  llvm::StringSaver saver(allocator);
  std::vector<char *> arguments(argv, argv + argc);
  anchorPipelines(arguments, saver);
  llvm::cl::opt<bool> salvage("salvage",
                              llvm::cl::desc("Use what is whole in a file that is cut off"));
  llvm::cl::opt<unsigned> moduleNumber("nth-module",
                                       llvm::cl::desc("Which program of a log to read, from 1"));
  llvm::cl::opt<bool> keepNames(
      "keep-result-names", llvm::cl::desc("Keep the names of values, for the trace's return="));
  mlir::DialectRegistry registry;
  rushlight::registerDialects(registry);
  rushlight::registerPasses();
  mlir::registerTransformsPasses();
  auto [inputPath, outputPath] = mlir::registerAndParseCLIOptions(
      argc, arguments.data(), "Runs torch-mlir's pipelines and Rushlight's passes\n", registry);
  return mlir::asMainReturnCode(Optimizer(registry, {.salvage = salvage,
                                                     .keepResultNames = keepNames,
                                                     .moduleNumber = int(moduleNumber)})
                                    .run(inputPath, outputPath));
}
