#include "rushlight/Formats/WeightStore.h"

#include "Scratch.h"
#include "Testing.h"

using namespace rushlight;

namespace {
class Weights : public test::Scratch {
protected:
  void add(const std::string &path, const std::string &scope, const std::string &key,
           const HostTensor &tensor) {
    OutputFiles files;
    writeSafetensors(files.create(path), {{key, tensor}});
    files.commit();
    store.addFile(path, scope);
  }

  static HostTensor makeScalar(float value) { return test::makeTensor<float>({}, {value}); }

  WeightStore store;
};
} // namespace

TEST_F(Weights, TheFirstFileThatServesTheScopeWins) {
  add("a", "model", "w", makeScalar(1));
  add("b", "", "w", makeScalar(2));
  add("c", "", "w", makeScalar(3));
  EXPECT_EQ(*store.load({"model", "w"}).getElements<float>(), 1);
  EXPECT_EQ(*store.load({"other", "w"}).getElements<float>(), 2);
  EXPECT_EQ(store.findType("w"), HostType{DType::F32});
  EXPECT_EQ(store.findType("x"), std::nullopt);
}

TEST_F(Weights, AllFaultsAreReportedAtOnce) {
  add("a", "", "model.head.weight", makeScalar(1));
  add("b", "", "bias", makeScalar(1));
  add("c", "draft", "gain", makeScalar(1));
  std::vector<WeightSpec> weights = {
      {"", "head.weight", {}, "m.mlir:3:7"}, {"", "bias", {DType::F16, {2}}}, {"model", "gain"}};
  for (const char *part :
       {"m.mlir:3:7: error: weight 'head.weight' (f32[]) is missing; a has 'model.head.weight'",
        "'bias' (f16[2]) does not fit: in b it is f32[]", "was given the scope 'draft'",
        "2 weights missing; add files"})
    EXPECT_ERROR(store.check(weights, "add files"), part);
}

TEST_F(Weights, DroppingAWeightUnmapsIt) {
  HostType type{DType::U8, {16 << 20}};
  add("large", "", "w", test::makeTensor(type, std::vector<uint8_t>(16 << 20)));
  auto countMappings = [path = std::filesystem::canonical("large").string()] {
    std::ifstream mappings("/proc/self/maps");
    int count = 0;
    for (std::string line; std::getline(mappings, line);)
      count += line.ends_with(path);
    return count;
  };
  int before = countMappings();
  HostTensor weight = store.load({.key = "w", .type = type, .usage = {.fanIn = 4}});
  EXPECT_EQ(countMappings(), before + 1);
  weight = {};
  EXPECT_EQ(countMappings(), before);
}
