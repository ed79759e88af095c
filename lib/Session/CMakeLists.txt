rushlight_library(RushlightSession
  SOURCES BoundWeights.cpp CallInputs.cpp DefaultFunction.cpp Session.cpp
  LINKS RushlightFormats)
