#include "Arrays.h"

#include "DeviceArray.h"
#include "rushlight/Runtime/Cuda/CudaDevice.h"
#include "rushlight/Support/Minifloats.h"

#include <algorithm>
#include <array>

using namespace rushlight;
using namespace rushlight::python;

nb::dlpack::dtype python::toDLPack(DType dtype) {
  auto [code, bits, lanes] = getDLPackType(dtype);
  return {code, bits, lanes};
}

namespace {
/// PyTorch's own conversions, which cost a tenth of what the `__dlpack__` protocol does.
struct Torch {
  nb::handle tensorType, toCapsule, fromCapsule, isNegated, isConjugated, getStorage,
      getStorageOffset, getStorageBytes;
};
} // namespace

/// Null until someone else has imported torch.
static const Torch *findTorch() {
  static Torch torch;
  if (!torch.tensorType && PyDict_GetItemString(PyImport_GetModuleDict(), "torch.utils.dlpack")) {
    nb::object module = nb::module_::import_("torch"), tensor = module.attr("Tensor");
    auto keep = [](nb::object object) { return object.release(); };
    torch = {keep(tensor),
             keep(module.attr("_C").attr("_to_dlpack")),
             keep(module.attr("_C").attr("_from_dlpack")),
             keep(tensor.attr("is_neg")),
             keep(tensor.attr("is_conj")),
             keep(tensor.attr("untyped_storage")),
             keep(tensor.attr("storage_offset")),
             keep(module.attr("UntypedStorage").attr("nbytes"))};
  }
  return torch.tensorType ? &torch : nullptr;
}

bool python::isTorchTensor(nb::handle object) {
  const Torch *torch = findTorch();
  return torch && PyObject_TypeCheck(object.ptr(),
                                     reinterpret_cast<PyTypeObject *>(torch->tensorType.ptr()));
}

bool python::isOnGpu(nb::handle object) {
  if (nb::isinstance<DeviceArray>(object))
    return true;
  if (PyObject_CheckBuffer(object.ptr()) || !nb::hasattr(object, "__dlpack_device__"))
    return false;
  return nb::int_(object.attr("__dlpack_device__")()[0]).equal(nb::int_(nb::device::cuda::value));
}

/// The producer makes `stream` wait for its own work on the array.
static nb::object exportFromGpu(nb::handle object, intptr_t stream) {
  // The runtime keeps the order of its own work.
  if (nb::isinstance<DeviceArray>(object))
    return shareElements(nb::cast<const DeviceArray &>(object))
        .attr("__dlpack__")(nb::arg("max_version") = nb::make_tuple(1, 0));
  try {
    return object.attr("__dlpack__")(nb::arg("stream") = stream,
                                     nb::arg("max_version") = nb::make_tuple(1, 0));
  } catch (const nb::python_error &error) {
    if (!error.matches(PyExc_TypeError))
      throw;
  }
  return object.attr("__dlpack__")(nb::arg("stream") = stream);
}

namespace {
/// Where a torch tensor lies in its storage, which may have been freed or shrunk under it.
struct StoragePlace {
  int64_t elementOffset, storageBytes;
};
} // namespace

static std::pair<nb::object, StoragePlace> exportTorchTensor(nb::handle given, bool isWritten) try {
  const Torch &torch = *findTorch();
  nb::object tensor = nb::borrow(given);
  // DLPack has no way to say that the elements are to be read with another sign.
  if (torch.isNegated(tensor).is(Py_True) || torch.isConjugated(tensor).is(Py_True)) {
    if (isWritten)
      fail(ErrorKind::AliasedArguments, "is written, but is a lazily negated or conjugated view");
    tensor = tensor.attr("resolve_conj")().attr("resolve_neg")();
  }
  return {torch.toCapsule(tensor),
          {nb::cast<int64_t>(torch.getStorageOffset(tensor)),
           nb::cast<int64_t>(torch.getStorageBytes(torch.getStorage(tensor)))}};
} catch (const nb::python_error &error) {
  if (!error.matches(PyExc_Exception))
    throw;
  fail("is not a dense tensor in memory: {}", nb::str(error.value()).c_str());
}

static void requireStorage(const StridedTensor &tensor, StoragePlace place) {
  int64_t elementBytes = getByteSize(tensor.type.dtype), first = place.elementOffset * elementBytes;
  int64_t end = first + elementBytes;
  for (size_t axis = 0; axis < tensor.strides.size(); ++axis)
    end += tensor.strides[axis] * (tensor.type.sizes[axis] - 1);
  // PyTorch adds the offset to a null pointer too.
  if (intptr_t(tensor.start) == first)
    fail("has no data");
  if (end > place.storageBytes)
    fail("needs {} bytes of its storage, which has {}", end, place.storageBytes);
}

/// A DLPack capsule without a version cannot say that it is read-only, and JAX's arrays give those.
static bool promisesWritableMemory(nb::handle object) {
  if (PyObject_CheckBuffer(object.ptr())) {
    Py_buffer buffer;
    if (PyObject_GetBuffer(object.ptr(), &buffer, PyBUF_STRIDED) == 0) {
      PyBuffer_Release(&buffer);
      return true;
    }
    PyErr_Clear();
    return false;
  }
  nb::object capsule = nb::borrow(object);
  try {
    if (nb::hasattr(object, "__dlpack__"))
      capsule = object.attr("__dlpack__")(nb::arg("max_version") = nb::make_tuple(1, 0));
  } catch (const nb::python_error &error) {
    if (!error.matches(PyExc_Exception))
      throw;
  }
  return PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned");
}

const char *python::getPythonName(DType dtype) {
  constexpr std::array names = {"bool",
                                "uint8",
                                "int8",
                                "int16",
                                "int32",
                                "int64",
                                "float16",
                                "bfloat16",
                                "float32",
                                "float64",
                                "complex32",
                                "complex64",
                                "complex128",
                                "float8_e4m3fn",
                                "float8_e5m2",
                                "float8_e4m3fnuz",
                                "float8_e5m2fnuz",
                                "float8_e8m0fnu",
                                "float4_e2m1fn_x2"};
  return names[size_t(dtype)];
}

/// The package ml_dtypes gives NumPy these, which it can neither export nor import.
static bool isNumPyExtension(DType dtype) { return dtype == DType::BF16 || isFloat8(dtype); }
static DType getBitsType(DType extension) {
  return extension == DType::BF16 ? DType::I16 : DType::I8;
}

static std::optional<DType> findNumPyExtension(nb::handle object) {
  if (!nb::hasattr(object, "__array_interface__"))
    return std::nullopt;
  std::string name = nb::str(nb::getattr(object, "dtype", nb::none())).c_str();
  for (int number = 0; number <= int(DType::F4E2M1FNx2); ++number)
    if (auto dtype = DType(number); isNumPyExtension(dtype) && name == getPythonName(dtype))
      return dtype;
  return std::nullopt;
}

[[noreturn]] static void rejectKind(nb::handle object) {
  if (nb::hasattr(object, "dtype") && nb::hasattr(object, "strides") &&
      nb::hasattr(object, "__len__"))
    fail("has the dtype {}, which is not supported, or strides that DLPack cannot express",
         nb::str(nb::getattr(object, "dtype")).c_str());
  fail(ErrorKind::Usage, "must be an array or a tensor, but is of type {}",
       nb::inst_name(object).c_str());
}

BorrowedArray::BorrowedArray(nb::handle object, bool isWritten, const AxisOrder &order,
                             std::optional<intptr_t> stream) {
  nb::object source = nb::borrow(object);
  std::optional<StoragePlace> place;
  if (isTorchTensor(object))
    std::tie(source, place) = exportTorchTensor(object, isWritten);
  else if (stream && isOnGpu(object))
    source = exportFromGpu(object, *stream);
  bool mayWrite = isWritten && (place || promisesWritableMemory(source));
  auto tryToBorrow = [&] {
    nb::ndarray<> writable;
    if (!isWritten)
      return nb::try_cast(source, array, /*convert=*/false);
    if (mayWrite && nb::try_cast(source, writable, /*convert=*/false))
      array = nb::ndarray<nb::ro>(writable);
    else if (nb::try_cast(source, array, /*convert=*/false))
      fail("is written by the program, but is read-only");
    return array.is_valid();
  };
  std::optional<DType> dtype;
  if (tryToBorrow() && array.is_valid()) {
    dtype = findDLPackType({array.dtype().code, array.dtype().bits, array.dtype().lanes});
  } else if (std::optional<DType> extension = findNumPyExtension(object)) {
    source = object.attr("view")(getPythonName(getBitsType(*extension)));
    dtype = tryToBorrow() ? extension : std::nullopt;
  }
  if (!array.is_valid())
    rejectKind(object);
  if (!dtype)
    fail("has the dtype {}, which is not supported",
         nb::str(nb::getattr(object, "dtype", nb::str("of a DLPack capsule"))).c_str());
  if (array.device_type() == nb::device::cuda::value)
    device = {cuda::deviceKind, array.device_id()};
  else if (!isHostMemory(array.device_type()))
    fail("is not in the CPU's memory{}", stream ? ", nor in that of an NVIDIA GPU" : "");
  if (!device.isCpu() && !stream)
    fail(ErrorKind::Usage, "is on {}, but must be in the CPU's memory", device);

  type.dtype = *dtype;
  for (size_t position = 0; position < array.ndim(); ++position) {
    size_t axis = order.size() == array.ndim() ? order[position] : position;
    type.sizes.push_back(array.shape(axis));
    strides.push_back(array.stride(axis) * getByteSize(*dtype));
  }
  start = static_cast<std::byte *>(const_cast<void *>(array.data()));
  if (type.getElementCount() == 0)
    return;
  if (!array.data_handle())
    fail("has no data");
  if (place)
    requireStorage(*this, *place);
}

static nb::object importNumPyExtension(DType dtype) try {
  return nb::module_::import_("ml_dtypes").attr(getPythonName(dtype));
} catch (const nb::python_error &) {
  fail("a result is {}, which NumPy lacks; install ml_dtypes, or pass torch tensors", dtype);
}

nb::capsule python::keepAlive(const Buffer &buffer) {
  return {new Buffer(buffer), [](void *kept) noexcept { delete static_cast<Buffer *>(kept); }};
}

std::pair<std::vector<size_t>, std::vector<int64_t>>
python::arrangeAxes(const std::vector<int64_t> &stored, const AxisOrder &order) {
  size_t rank = stored.size();
  std::vector<size_t> sizes(rank);
  std::vector<int64_t> strides(rank);
  int64_t stride = 1;
  for (size_t position = rank; position-- > 0;) {
    size_t axis = order.size() == rank ? order[position] : position;
    sizes[axis] = stored[position];
    strides[axis] = stride;
    stride *= std::max<int64_t>(stored[position], 1);
  }
  return {std::move(sizes), std::move(strides)};
}

nb::object python::toArray(const HostTensor &tensor, Framework framework, const AxisOrder &order) {
  size_t rank = tensor.type.sizes.size();
  auto [sizes, strides] = arrangeAxes(tensor.type.sizes, order);
  nb::capsule owner = keepAlive(tensor.data);
  auto share = [&]<typename... Kind>(nb::dlpack::dtype dtype) {
    return nb::cast(
        nb::ndarray<Kind...>(tensor.data.get(), rank, sizes.data(), owner, strides.data(), dtype));
  };

  DType dtype = tensor.type.dtype;
  if (framework == Framework::Torch)
    return findTorch()->fromCapsule(share.operator()<>(toDLPack(dtype)));
  if (dtype == DType::C32 || dtype == DType::F4E2M1FNx2)
    fail("a result is {}, which NumPy lacks; pass torch tensors", dtype);
  if (isNumPyExtension(dtype))
    return share.operator()<nb::numpy>(toDLPack(getBitsType(dtype)))
        .attr("view")(importNumPyExtension(dtype));
  return share.operator()<nb::numpy>(toDLPack(dtype));
}
