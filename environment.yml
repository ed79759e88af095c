# All that the build needs, for systems other than Debian 12:
#   conda env create --file environment.yml && conda activate rushlight && scripts/quickstart
name: rushlight
channels:
  - conda-forge
  - nodefaults
dependencies:
  - ccache
  - clangxx=22.1
  - cli11
  - cmake>=3.25
  - dlpack
  - graphviz
  - gtest
  - fmt
  - libprotobuf
  - libzip
  - lit=22.1
  - lld=22.1
  - llvmdev=22.1
  - mlir=22.1
  - ninja
  - nlohmann_json
  - openmpi
  - python
  - zlib
