#pragma once

#include <gtest/gtest.h>

#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>

namespace rushlight::test {

/// Runs each test in an empty folder of its own.
class Scratch : public testing::Test {
protected:
  Scratch() {
    if (!mkdtemp(folder.data()))
      throw std::runtime_error("cannot create " + folder);
    std::filesystem::current_path(folder);
  }
  ~Scratch() override {
    std::error_code ignored;
    std::filesystem::current_path(previousFolder, ignored);
    std::filesystem::remove_all(folder, ignored);
  }

  static std::string writeFile(const std::string &path, std::string_view bytes) {
    std::ofstream(path) << bytes;
    return path;
  }

  static std::string readFile(const std::string &path) {
    return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
  }

  static std::set<std::string> listFiles() {
    std::set<std::string> names;
    for (const auto &entry : std::filesystem::directory_iterator("."))
      names.insert(entry.path().filename());
    return names;
  }

private:
  std::filesystem::path previousFolder = std::filesystem::current_path();
  std::string folder = testing::TempDir() + "rushlight-XXXXXX";
};

/// The bytes of some numbers, one after another.
template <typename... Values>
std::string pack(Values... values) {
  return (std::string(reinterpret_cast<const char *>(&values), sizeof(values)) + ...);
}

} // namespace rushlight::test
