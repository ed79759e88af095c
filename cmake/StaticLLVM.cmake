# Defines RushlightStaticLLVM: the static libraries of MLIR, LLVM and lld, less all targets but ours.

# lld registers every target that LLVM was built with. Empty definitions of those functions come
# before the real ones, and so keep the targets out of the link.
set(omitted_targets ${LLVM_TARGETS_TO_BUILD})
list(REMOVE_ITEM omitted_targets AArch64 NVPTX X86)
set(definitions "")
foreach(target IN LISTS omitted_targets)
  foreach(part IN ITEMS AsmParser AsmPrinter Target TargetInfo TargetMC)
    string(APPEND definitions "extern \"C\" void LLVMInitialize${target}${part}() {}\n")
  endforeach()
endforeach()
# lld calls Polly only to optimise bitcode, which we never give it. Debian packages it apart.
string(APPEND definitions "void getPollyPluginInfo() { __builtin_trap(); }\n")
set(omitted ${PROJECT_BINARY_DIR}/OmittedTargets.cpp)
file(CONFIGURE OUTPUT ${omitted} CONTENT "${definitions}")

# The CMake targets of these libraries depend on the shared LLVM, so they are named as files.
file(GLOB archives ${LLVM_LIBRARY_DIR}/libMLIR*.a ${LLVM_LIBRARY_DIR}/libLLVM*.a
  ${LLVM_LIBRARY_DIR}/liblld*.a)
list(JOIN archives "\"\n\"" archives)
set(group ${PROJECT_BINARY_DIR}/StaticLLVM.ld)
file(CONFIGURE OUTPUT ${group} CONTENT "GROUP(\"${archives}\")\n")

find_package(ZLIB REQUIRED)
find_library(RUSHLIGHT_ZSTD zstd REQUIRED)
add_library(RushlightStaticLLVM INTERFACE)
target_link_libraries(RushlightStaticLLVM INTERFACE ${group} ZLIB::ZLIB ${RUSHLIGHT_ZSTD})
add_library(RushlightOmittedTargets OBJECT ${omitted})
