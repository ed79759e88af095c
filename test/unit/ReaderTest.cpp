#include "rushlight/Torch/Reader.h"
#include "rushlight/Torch/TorchDialect.h"

#include <gtest/gtest.h>

using namespace rushlight;

TEST(Reader, KeepsTheNamesOfResults) {
  const char *text = R"(func @f(%x: !torch.tensor) {
    %int-1 = torch.constant.int -1
    %5:2, %last = torch.aten.three %x : !torch.tensor -> !torch.int, !torch.int, !torch.int
    return
  })";
  mlir::MLIRContext context;
  llvm::SourceMgr sources;
  auto module = torch::readProgram(llvm::MemoryBuffer::getMemBuffer(text), sources, context,
                                   {.keepResultNames = true});
  ASSERT_TRUE(module);
  std::vector<std::string> names;
  module->walk([&](mlir::Operation *op) {
    for (mlir::OpResult result : op->getResults())
      names.push_back(torch::getResultName(result).str());
  });
  EXPECT_EQ(names, (std::vector<std::string>{"%int-1", "%5#0", "%5#1", "%last"}));
}

TEST(Reader, MapsElementTypesToDTypes) {
  mlir::MLIRContext context;
  for (int i = 0; i <= int(DType::F4E2M1FNx2); ++i)
    EXPECT_EQ(torch::getDType(torch::getElementType(&context, DType(i))), DType(i));
  EXPECT_EQ(torch::getDType(mlir::IntegerType::get(&context, 64)), DType::I64);
  EXPECT_EQ(torch::getDType(mlir::IntegerType::get(&context, 4)), std::nullopt);
}
