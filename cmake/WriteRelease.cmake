# A script that writes the definitions for Formats/Release.h to OUTPUT. Hashing the sources
# means that nobody has to remember to change a version number.

function(fingerprint result text)
  foreach(path IN LISTS ARGN)
    file(SHA256 ${path} hash)
    string(APPEND text ${hash})
  endforeach()
  string(SHA256 hash "${text}")
  string(SUBSTRING ${hash} 0 32 hash)
  set(${result} ${hash} PARENT_SCOPE)
endfunction()

file(GLOB_RECURSE runtime_sources
  ${ROOT}/include/rushlight/Support/*.h ${ROOT}/include/rushlight/Runtime/*.h
  ${ROOT}/lib/Support/*.cpp ${ROOT}/lib/Runtime/*.h ${ROOT}/lib/Runtime/*.cpp
  ${ROOT}/lib/Formats/PlanBytes.cpp)
file(GLOB_RECURSE all_sources
  ${ROOT}/include/*.h ${ROOT}/include/*.td ${ROOT}/lib/*.h ${ROOT}/lib/*.cpp)
fingerprint(abi "" ${runtime_sources})
fingerprint(compiler "${LLVM_VERSION}" ${all_sources})

file(WRITE ${OUTPUT} "#include \"rushlight/Formats/Release.h\"

const rushlight::Release rushlight::thisRelease = {\"${VERSION}\", \"${abi}\", \"${compiler}\"};
")
