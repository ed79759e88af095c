# A script that writes the definitions for Formats/Release.h to OUTPUT.

file(GLOB_RECURSE sources
  ${ROOT}/include/*.h ${ROOT}/include/*.td ${ROOT}/lib/*.h ${ROOT}/lib/*.cpp)
set(hashes ${LLVM_VERSION})
foreach(path IN LISTS sources)
  file(SHA256 ${path} hash)
  string(APPEND hashes ${hash})
endforeach()
string(SHA256 compiler "${hashes}")
string(SUBSTRING ${compiler} 0 32 compiler)

file(WRITE ${OUTPUT} "#include \"rushlight/Formats/Release.h\"

const rushlight::Release rushlight::thisRelease = {\"${VERSION}\", \"${compiler}\"};
")
