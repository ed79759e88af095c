# The steps that the scripts and .ci/run share. Sourcing this file moves to the root of the checkout.

cd "$(dirname "${BASH_SOURCE[0]}")/.."

cache=${XDG_CACHE_HOME:-$HOME/.cache}/rushlight
# Python environments with the newest PyTorch, whose results the tests expect, and with the oldest.
oracle=$cache/oracle
oldest=$cache/oldest
# One with the newest Python.
newest=$cache/newest

# uv compiles no bytecode, and without any, each import of PyTorch takes three times as long.
unset PYTHONDONTWRITEBYTECODE

build_packages=(
  cmake ninja-build ccache clang-22 lld-22 llvm-22-dev llvm-22-tools liblld-22-dev
  libmlir-22-dev mlir-22-tools zlib1g-dev libzstd-dev
  libcli11-dev libdlpack-dev libfmt-dev libgtest-dev libzip-dev nlohmann-json3-dev
  libprotobuf-dev protobuf-compiler libopenmpi-dev openmpi-bin
)
python_packages=(
  numpy safetensors transformers onnx onnxruntime onnxscript pytest pytest-xdist ruff mypy expecttest
  nanobind pillow iree-base-compiler iree-base-runtime torch-mlir gguf matplotlib psutil mpi4py
  torchao torchvision llguidance pydantic starlette uvicorn openai mkdocs nvidia-cuda-crt
)
torch_version=2.16
oldest_torch_version=2.10
# These have one name on conda-forge and on PyPI.
oldest_packages=(numpy safetensors pytest)

say() { printf '==> %s\n' "$*" >&2; }
have() { command -v "$1" >/dev/null; }

name_requirements() {
  cat >&2 <<END

Rushlight needs Linux, and what Debian 12 calls:
  ${build_packages[*]}
conda-forge has them all:
  conda env create --file environment.yml && conda activate rushlight
END
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif have sudo; then
    sudo "$@"
  else
    say "There is no sudo. Run this as root, then try again: $*"
    exit 1
  fi
}

# Installs those of the given Debian packages that are missing. It does nothing on other systems or
# in the environment of environment.yml, where CMake finds out whether all is there.
install_packages() {
  if ! have apt-get || [[ -n ${CONDA_PREFIX:-} && -d $CONDA_PREFIX/lib/cmake/mlir ]]; then
    return
  fi
  local package missing=()
  for package; do
    [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null) =~ \
      (^|$'\n')installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "Installing ${missing[*]}"
  as_root apt-get update -qq || say "Some package lists could not be updated; trying anyway"
  if ! as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --yes --no-install-recommends "${missing[@]}" </dev/null; then
    name_requirements
    exit 1
  fi
}

cmake_flags=()
preset=release
build_folder=$PWD/build

# Makes the later steps use a sanitizer's preset.
use_preset() {
  install_packages libclang-rt-22-dev
  preset=$1
  build_folder=$PWD/build-$1
  # The packaged LLVM is built without it, and so does not unmark the memory that its headers mark.
  # It also gives a thread a signal stack of its own, which the sanitizer would try to free.
  [[ $1 != asan ]] ||
    export ASAN_OPTIONS=allow_user_poisoning=0:detect_container_overflow=0:use_sigaltstack=0
}

# The build takes ONNX's schema from its Python package; see cmake/OnnxSchema.cmake.
install_onnx_schema() {
  local wanted=(--no-deps 'onnx>=1.24')
  "$oracle/bin/python" -m pip install --dry-run --no-index "${wanted[@]}" &>/dev/null ||
    (use_tools "${wanted[@]}")
}

# Builds the given targets, or all.
build() {
  install_packages "${build_packages[@]}"
  install_onnx_schema
  say "Building in $build_folder"
  if ! cmake --preset "$preset" --log-level=WARNING "${cmake_flags[@]}" >/dev/null; then
    name_requirements
    exit 1
  fi
  cmake --build --preset "$preset" ${1:+--target} "$@"
}

# Puts the given Python packages on the PATH, in an environment that needs no PyTorch.
use_tools() {
  install_packages python3-venv
  [[ -x $cache/tools/bin/pip ]] || python3 -m venv --clear "$cache/tools"
  PATH=$cache/tools/bin:$PATH
  pip install --quiet --disable-pip-version-check "$@"
}

# Takes an environment, a version of PyTorch, and other packages.
has_torch() {
  [[ -x $1/bin/python ]] && "$1/bin/python" - "${@:2}" <<END
import importlib.metadata, sys
versions = {each.name.lower(): each.version for each in importlib.metadata.distributions()}
has_torch = versions.get("torch", "").startswith(sys.argv[1] + ".")
sys.exit(not (has_torch and versions.keys() >= set(sys.argv[2:])))
END
}

# Takes the same, and makes the environment from PyPI.
install_torch() {
  say "Installing PyTorch $2 and ${*:3} in $1"
  install_packages python3-venv python3-dev
  python3 -m venv --clear "$1"
  # It unpacks PyTorch's gigabytes several times as fast as pip.
  "$1/bin/python" -m pip install --quiet uv
  "$1/bin/uv" pip install --quiet --no-cache --python "$1/bin/python" "torch==$2.*" "${@:3}"
}

install_oracle() {
  has_torch "$oracle" "$torch_version" "${python_packages[@]}" ||
    install_torch "$oracle" "$torch_version" "${python_packages[@]}"
}

# It has the oracle's version of Python, so that one build serves both.
install_oldest() {
  has_torch "$oldest" "$oldest_torch_version" "${oldest_packages[@]}" && return
  local conda python
  python=$("$oracle/bin/python" -c 'import sysconfig; print(sysconfig.get_python_version())')
  for conda in micromamba mamba conda; do
    # conda-forge has a build without CUDA, which is far smaller.
    if have $conda; then
      say "Installing PyTorch $oldest_torch_version in $oldest"
      rm -rf "$oldest"
      $conda create --yes --quiet --prefix "$oldest" --override-channels --channel conda-forge \
        "python=$python" "pytorch-cpu=$oldest_torch_version" "${oldest_packages[@]}" </dev/null
      return
    fi
  done
  install_torch "$oldest" "$oldest_torch_version" "${oldest_packages[@]}"
}

# The installation tests use it.
install_newest() {
  has_torch "$newest" "$torch_version" && return
  say "Installing the newest Python and PyTorch $torch_version in $newest"
  rm -rf "$newest"
  micromamba create --yes --quiet --prefix "$newest" --override-channels --channel conda-forge \
    python pip </dev/null
  "$newest/bin/python" -m pip install --quiet --no-cache-dir "torch==$torch_version.*"
}

# Runs the tests of the PyTorch front ends, after run_all_tests has built the package.
test_oldest_torch() {
  install_oldest
  say "Python tests on PyTorch $oldest_torch_version"
  "$oldest/bin/python" -m pytest test/python/test_{backend,fallback,freezing,export,graph_cache,pt2}.py \
    test/python/test_higher_order.py::test_gradients_of_recurrent_layers
}

# Arguments go to pytest.
run_all_tests() {
  install_packages graphviz dpkg-dev file gcc pkgconf qemu-user
  [[ $(uname -m) != x86_64 ]] || install_packages libstdc++-12-dev-arm64-cross
  install_oracle
  cmake_flags=(-DRUSHLIGHT_BUILD_PYTHON=ON -DPython_EXECUTABLE="$oracle/bin/python")
  build
  say "Unit tests"
  "$build_folder/bin/rushlight-runtime-tests" --gtest_brief=1
  "$build_folder/bin/rushlight-unit-tests" --gtest_brief=1
  # It is built only where the headers of CUDA are found.
  [[ ! -e $build_folder/bin/rushlight-cuda-tests ]] ||
    "$build_folder/bin/rushlight-cuda-tests" --gtest_brief=1
  say "lit tests"
  build check-lit
  say "Python tests"
  local variables=(RUSHLIGHT_BUILD="$build_folder" RUSHLIGHT="$build_folder/bin/rushlight")
  if [[ $preset == asan ]]; then
    # It finds the C++ library's functions only if that is loaded at the start. Python leaks.
    variables+=(ASAN_OPTIONS="$ASAN_OPTIONS:detect_leaks=0" LD_PRELOAD="$(
      ldd "$build_folder/bin/rushlight" | awk '/libclang_rt|libasan/ {print $3}'
    ) libstdc++.so.6")
  fi
  env "${variables[@]}" "$oracle/bin/python" -m pytest -o pythonpath="$build_folder/python ." "$@"
}
