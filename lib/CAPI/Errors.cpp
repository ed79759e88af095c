#include "Errors.h"

#include "rushlight/Support/Printable.h"

using namespace rushlight;

struct RushlightError {
  RushlightErrorCode code;
  std::string message;
};

/// For when there is no memory left to describe an error. Its text is short enough to need none.
static RushlightError lastResort{RushlightOutOfMemory, "out of memory"};

static RushlightErrorCode getCode(ErrorKind kind, RushlightErrorCode usual) {
  switch (kind) {
  case ErrorKind::Usage:
  case ErrorKind::UnknownFunction:
  case ErrorKind::NoDefaultFunction:
  case ErrorKind::UntypedInput:
  case ErrorKind::AliasedArguments:
    return RushlightInvalidArgument;
  case ErrorKind::Unsupported:
    return RushlightIncompatible;
  case ErrorKind::OutOfMemory:
    return RushlightOutOfMemory;
  case ErrorKind::Fault:
    return RushlightFault;
  case ErrorKind::Other:
  case ErrorKind::Internal:
    break;
  }
  return usual;
}

RushlightError *capi::wrapCurrentException(RushlightErrorCode usual) noexcept try {
  auto wrap = [](RushlightErrorCode code, const std::exception &error) {
    return new RushlightError{code, makeLinesPrintable(error.what())};
  };
  try {
    throw;
  } catch (const Error &error) {
    return wrap(getCode(error.kind, usual), error);
  } catch (const std::bad_alloc &) {
    return &lastResort;
  } catch (const std::exception &error) {
    return wrap(usual, error);
  }
} catch (...) {
  return &lastResort;
}

RushlightErrorCode rushlightErrorGetCode(const RushlightError *error) {
  return error ? error->code : RushlightOk;
}

const char *rushlightErrorGetMessage(const RushlightError *error) {
  return error ? error->message.c_str() : "";
}

void rushlightErrorDestroy(RushlightError *error) {
  if (error != &lastResort)
    delete error;
}
