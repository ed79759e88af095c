#include "rushlight/Runtime/Cpu/CpuFeatures.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/Triple.h"

#include <gtest/gtest.h>

using namespace rushlight;

TEST(CpuFeatures, AgreeWithLLVM) {
  std::string architecture =
      llvm::Triple::getArchTypeName(llvm::Triple(llvm::sys::getProcessTriple()).getArch()).str();
  int compared = 0;
  for (const auto &feature : llvm::sys::getHostCPUFeatures()) {
    std::string name = feature.first().str();
    if (!isCheckedFeature(architecture, name))
      continue;
    std::string shortfall = findShortfall({architecture, {name}});
    // LLVM does not ask for the system's permission.
    if (name == matrixUnitFeature && shortfall.starts_with("refuses"))
      shortfall.clear();
    EXPECT_EQ(shortfall, feature.second ? "" : "lacks " + name);
    ++compared;
  }
  EXPECT_GT(compared, 0);
  EXPECT_EQ(findShortfall({"sparc"}), "has another architecture");
}
