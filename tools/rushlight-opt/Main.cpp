#include "rushlight/Shared/CompilerLibrary.h"

int main(int argc, char **argv) { return rushlightCompiler.runOptimizer(argc, argv); }
