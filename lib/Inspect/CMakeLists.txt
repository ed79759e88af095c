find_package(nlohmann_json 3.11 REQUIRED)

rushlight_mlir_library(RushlightInspect
  SOURCES Drawing.cpp Inspection.cpp InspectionJson.cpp InspectionText.cpp Profile.cpp Report.cpp
  LINKS RushlightDriver nlohmann_json::nlohmann_json)
