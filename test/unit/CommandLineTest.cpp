#include "CommandLine.h"

#include "Console.h"
#include "Testing.h"

using namespace rushlight;
using namespace rushlight::tool;
using Words = std::vector<std::string>;

TEST(CommandLine, TakesValuesEitherWay) {
  Options options = *parseCommandLine({"run", "--input", "-3.5", "--input=2xi32=[1,2]", "a_b.mlir",
                                       "--output=", "--output", "-", "--expected_f32_threshold=0.5",
                                       "--return=%1,%2#0", "-O0", "--threads", "3"});
  EXPECT_EQ(options.program, "a_b.mlir");
  EXPECT_EQ(options.inputs, (Words{"-3.5", "2xi32=[1,2]"}));
  EXPECT_EQ(options.outputs, (Words{"", "-"}));
  EXPECT_EQ(options.tolerances.absolute.at(DType::F32), 0.5);
  EXPECT_EQ(options.compile.returns, (Words{"%1", "%2#0"}));
  EXPECT_FALSE(options.compile.optimize);
  EXPECT_EQ(options.threads, 3);
  EXPECT_FALSE(options.inputSeed);
}

TEST(CommandLine, KeepsAnOnlyOutputThatIsEmpty) {
  EXPECT_EQ(parseCommandLine({"run", "--output=", "-"})->outputs, Words{""});
}

TEST(CommandLine, SeedsAreOptional) {
  Options options = *parseCommandLine({"run", "--random_weights", "7", "--random-inputs=5"});
  EXPECT_EQ(options.program, "7");
  EXPECT_EQ(options.weightSeed, 0);
  EXPECT_EQ(options.inputSeed, 5);
  EXPECT_EQ(parseCommandLine({"bench", "--module=-"})->weightSeed, 0);
}

TEST(CommandLine, TakesOneDevice) {
  EXPECT_EQ(parseCommandLine({"run", "-", "--device=local-sync"})->threads, 1);
  EXPECT_ERROR(parseCommandLine({"run", "-", "--device=hip://0"}), "all shards run on the CPU");
  EXPECT_EQ(parseCommandLine({"run", "-", "--device=local-task", "--device=cpu"})->device, "cpu");
  EXPECT_EQ(parseCommandLine({"run", "-", "--device=cuda:1", "--device=cuda:1"})->device, "cuda:1");
  EXPECT_ERROR(parseCommandLine({"run", "-", "--device=cuda:0", "--device=cuda:1"}),
               "not on both cuda:0 and cuda:1");
}

TEST(CommandLine, TakesTheOptionsOfAGpu) {
  EXPECT_EQ(parseCommandLine({"run", "-", "--gpu=sm_120"})->compile.gpu, "sm_120");
  for (const char *gpu : {"--gpu=sm_75", "--gpu=80", "--gpu=sm_90a", "--gpu=sm_080", "--gpu="})
    EXPECT_ERROR(parseCommandLine({"run", "-", gpu}), "--gpu takes sm_80 or a later");
  EXPECT_EQ(parseCommandLine({"run", "-"})->compile.allowsTf32, std::nullopt);
  EXPECT_EQ(parseCommandLine({"run", "--tf32", "-"})->compile.allowsTf32, true);
  EXPECT_EQ(parseCommandLine({"run", "--tf32=false", "-"})->compile.allowsTf32, false);
  EXPECT_ERROR(parseCommandLine({"run", "-", "--cpu=host", "--device=cuda"}), "rules out");
  EXPECT_ERROR(parseCommandLine({"compile", "-", "-o", "-", "--emit=ptx", "--device=cpu"}),
               "is for a GPU");
}

static std::optional<ErrorKind> findErrorKind(const Words &words) try {
  parseCommandLine(words);
  return std::nullopt;
} catch (const Error &error) {
  return error.kind;
}

TEST(CommandLine, MistakesAreUsageErrors) {
  for (const Words &words : {Words{},
                             {"walk"},
                             {"run"},
                             {"run", "a", "b"},
                             {"run", "a", "--module=b"},
                             {"run", "a", "--runs=3"},
                             {"run", "a", "--threads=0"},
                             {"run", "a", "--random-inputs=x"},
                             {"run", "a", "--expected_rtol=nan"},
                             {"bench", "a", "--runs=1.5"}})
    EXPECT_EQ(findErrorKind(words), ErrorKind::Usage) << join(words, " ");
}
