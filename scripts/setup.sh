# The steps that the scripts and .ci/run share. Sourcing this file moves to the root of the checkout.

cd "$(dirname "${BASH_SOURCE[0]}")/.."

cache=${XDG_CACHE_HOME:-$HOME/.cache}/rushlight
oracle=$cache/oracle

build_packages=(
  cmake ninja-build ccache clang-22 lld-22 llvm-22-dev llvm-22-tools liblld-22-dev
  libmlir-22-dev mlir-22-tools zlib1g-dev libzstd-dev
  libcli11-dev libdlpack-dev libgtest-dev libzip-dev nlohmann-json3-dev libopenmpi-dev openmpi-bin
)
# These have one name on conda-forge and on PyPI. PyTorch does not.
conda_packages=(numpy safetensors transformers onnx onnxruntime onnxscript pytest ruff mypy)
# These come from PyPI in either case, as conda-forge lacks or lags behind some.
pypi_packages=(expecttest nanobind pillow iree-base-compiler iree-base-runtime torch-mlir gguf matplotlib psutil)
python_packages=("${conda_packages[@]}" "${pypi_packages[@]}")
torch_version=2.10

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

# Builds the given targets, or all.
build() {
  install_packages "${build_packages[@]}"
  say "Building in $build_folder"
  if ! cmake --preset "$preset" --log-level=WARNING "${cmake_flags[@]}" >/dev/null; then
    name_requirements
    exit 1
  fi
  cmake --build --preset "$preset" ${1:+--target} "$@"
}

has_oracle() {
  [[ -x $oracle/bin/python ]] && "$oracle/bin/python" - "$torch_version" "${python_packages[@]}" <<END
import importlib.metadata, sys
versions = {each.name.lower(): each.version for each in importlib.metadata.distributions()}
has_torch = versions.get("torch", "").startswith(sys.argv[1] + ".")
sys.exit(not (has_torch and versions.keys() >= set(sys.argv[2:])))
END
}

# Makes the Python environment in which the tests compare results with PyTorch's.
install_oracle() {
  has_oracle && return
  say "Installing PyTorch $torch_version and ${python_packages[*]} in $oracle"
  mkdir -p "$cache"
  local conda action=create
  [[ -d $oracle/conda-meta ]] && action=install
  for conda in micromamba mamba conda; do
    if have $conda && [[ ! -f $oracle/pyvenv.cfg ]]; then
      $conda $action --yes --quiet --prefix "$oracle" --override-channels --channel conda-forge \
        python=3.12 pip "pytorch-cpu=$torch_version" "${conda_packages[@]}" </dev/null
      "$oracle/bin/python" -m pip install --quiet "${pypi_packages[@]}"
      return
    fi
  done
  say "PyPI's PyTorch takes several gigabytes; with conda on the PATH a smaller one is used"
  if [[ ! -x $oracle/bin/pip ]]; then
    install_packages python3-venv python3-dev
    python3 -m venv "$oracle"
  fi
  "$oracle/bin/python" -m pip install --quiet "torch==$torch_version.*" "${python_packages[@]}"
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
