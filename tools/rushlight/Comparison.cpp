#include "Comparison.h"

#include "Elements.h"
#include "rushlight/Support/Error.h"

#include <cmath>
#include <utility>

using namespace rushlight;
using namespace rushlight::tool;

static bool isClose(double got, double want, double absolute, double relative) {
  if (!std::isfinite(got) || !std::isfinite(want))
    return got == want || (std::isnan(got) && std::isnan(want));
  return std::fabs(got - want) <= absolute + relative * std::fabs(want);
}

static std::vector<int64_t> toCoordinates(int64_t index, std::vector<int64_t> sizes) {
  for (size_t axis = sizes.size(); axis-- > 0;)
    index /= std::exchange(sizes[axis], index % sizes[axis]);
  return sizes;
}

std::string tool::findDifference(const HostTensor &got, const HostTensor &want,
                                 const Tolerances &tolerances) {
  if (got.type != want.type)
    return format("the type is {}, but {} is expected", formatType(got.type),
                  formatType(want.type));
  DType dtype = got.type.dtype, component = getComponentType(dtype);
  bool isExact = tolerances.isExact || isIntegerOrBool(dtype) || isMinifloat(dtype);
  double absolute = isExact ? 0 : tolerances.absolute.at(component);
  double relative = isExact ? 0 : tolerances.relative;
  auto matchesAt = [&](int64_t at) {
    return holdsFloats(dtype) ? isClose(getFloat(got, at), getFloat(want, at), absolute, relative)
                              : getInteger(got, at) == getInteger(want, at);
  };
  int64_t count = got.type.getElementCount(), differing = 0, first = 0;
  for (int64_t index = 0; index < count; ++index) {
    bool matches =
        isComplex(dtype) ? matchesAt(2 * index) && matchesAt(2 * index + 1) : matchesAt(index);
    if (!matches && differing++ == 0)
      first = index;
  }
  if (differing == 0)
    return "";
  int digits = component == DType::F64 ? 17 : 9; // Enough to tell any two values apart.
  return format("element {} is {}, but {} is expected; {} of {} differ{}",
                toCoordinates(first, got.type.sizes), formatElement(got, first, digits),
                formatElement(want, first, digits), differing, count,
                isExact ? "" : format(" by more than {} + {} * |expected|", absolute, relative));
}

static std::string compare(ValueKind kind, const HostTensor &got, const Value &want,
                           const Tolerances &tolerances) {
  if (want.form == Value::Random)
    fail(ErrorKind::Usage, "--expected_output cannot be random");
  if (want.form == Value::Ignored || (want.form == Value::Null && kind == ValueKind::None))
    return "";
  if (kind == ValueKind::None)
    return "it is None, but a value is expected";
  if (want.form == Value::Null)
    return format("it is {}, but None is expected", formatType(got.type));
  try {
    return findDifference(got, want.resolve(kind, got.type.dtype), tolerances);
  } catch (const Error &error) {
    if (error.kind != ErrorKind::Usage)
      throw;
    return error.what();
  }
}

std::string tool::listFailures(const Outcome &outcome, const Values &expected,
                               const Tolerances &tolerances) {
  std::string lines;
  auto report = [&](std::string_view group, int number, const std::string &cause) {
    if (!cause.empty())
      lines += format("[FAILED] {}[{}]: {}\n", group, number, cause);
  };
  const std::vector<ValueKind> &kinds = outcome.signature.results;
  for (int number = 0; number < kinds.size(); ++number)
    if (kinds[number] != ValueKind::None && !expected.byNumber.contains(number))
      report("result", number, "it has no expected value; to skip it, give (ignored)");
  for (const auto &[number, want] : expected.byNumber)
    report("result", number,
           number < kinds.size() ? compare(kinds[number], outcome.results[number], want, tolerances)
                                 : "the function has only " + countOf(kinds.size(), "result"));
  for (const auto &[number, want] : expected.writtenInputs)
    report("input", number,
           number < outcome.inputs.size() ? compare(outcome.signature.inputs[number].kind,
                                                    outcome.inputs[number], want, tolerances)
                                          : "the function has no such input");
  return lines;
}
