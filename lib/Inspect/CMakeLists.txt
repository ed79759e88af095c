find_package(nlohmann_json 3.11 REQUIRED)

# The part that the command needs before it has loaded the compiler.
rushlight_library(RushlightReports
  SOURCES Profile.cpp Report.cpp LINKS RushlightRuntime nlohmann_json::nlohmann_json)

rushlight_mlir_library(RushlightInspect
  SOURCES Drawing.cpp Inspection.cpp InspectionJson.cpp InspectionText.cpp
  LINKS RushlightDriver RushlightReports)
