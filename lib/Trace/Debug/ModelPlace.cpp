#include "rushlight/Trace/Debug.h"

#include <llvm/ADT/StringExtras.h>

using namespace rushlight;

ModelPlace rushlight::findModelPlace(mlir::Location location) {
  // The reader puts the place in the text before the op's own.
  auto both = mlir::dyn_cast<mlir::FusedLoc>(location);
  mlir::Location own = both && !both.getLocations().empty() ? both.getLocations().back() : location;
  ModelPlace place;
  for (mlir::Location each : {location, own})
    if (auto position = each->findInstanceOf<mlir::FileLineColLoc>())
      place = {.file = position.getFilename().str(), .line = position.getLine()};
  // Other exporters give the names of ops in the same way.
  if (auto named = own->findInstanceOf<mlir::NameLoc>()) {
    if (llvm::StringRef name = named.getName(); name.consume_front("self."))
      place.module = name.str();
    else if (place.line == 0 &&
             name.contains('/')) // An ONNX node, as in `/encoder/layer.3/attention/MatMul`.
      place.module = llvm::join(llvm::split(name.rsplit('/').first.ltrim('/'), '/'), ".");
  }
  return place;
}
