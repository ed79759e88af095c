#include "Errors.h"

#include "rushlight/Support/Diagnostic.h"

using namespace rushlight;
using namespace rushlight::python;
namespace nb = nanobind;

/// As `ErrorKind` in python/rushlight/_errors.py spells it.
static const char *getPythonName(ErrorKind kind) {
  switch (kind) {
  case ErrorKind::Other:
    break;
  case ErrorKind::Usage:
    return "usage";
  case ErrorKind::OutOfMemory:
    return "out_of_memory";
  case ErrorKind::Fault:
    return "fault";
  case ErrorKind::Unsupported:
    return "unsupported";
  case ErrorKind::UnknownFunction:
    return "unknown_function";
  case ErrorKind::NoDefaultFunction:
    return "no_default_function";
  case ErrorKind::UntypedInput:
    return "untyped_input";
  case ErrorKind::AliasedArguments:
    return "aliased_arguments";
  case ErrorKind::Internal:
    return "internal";
  }
  return "other";
}

static void setPythonError(const Error &error, nb::handle errorsModule) {
  nb::list diagnostics;
  if (const auto *diagnosed = dynamic_cast<const DiagnosticError *>(&error))
    for (const auto &[file, line, message, text] : diagnosed->diagnostics)
      diagnostics.append(
          errorsModule.attr("Diagnostic")(decode(file), line, decode(message), decode(text)));
  nb::object raised =
      errorsModule.attr("Error")(decode(error.what()), getPythonName(error.kind), diagnostics);
  PyErr_SetObject(raised.type().ptr(), raised.ptr());
}

void python::translateErrors() {
  nb::register_exception_translator(
      [](const std::exception_ptr &thrown, void *errorsModule) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Error &error) {
          setPythonError(error, static_cast<PyObject *>(errorsModule));
        }
      },
      nb::module_::import_("rushlight._errors").release().ptr());
}
