#pragma once

namespace rushlight {

/// All of the command `rushlight-opt`: it runs passes on a program and prints the result. Gives the
/// exit status. It takes over the process's signals, so only a `main` may call it.
int runOptimizer(int argc, char **argv);

} // namespace rushlight
