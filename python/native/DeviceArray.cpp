#include "DeviceArray.h"

#include "rushlight/Runtime/Cuda/CudaDevice.h"
#include "rushlight/Session/Session.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cstdlib>

using namespace rushlight;
using namespace rushlight::python;
using namespace nb::literals;

static std::shared_ptr<runtime::Device> openOwner(const DeviceArray &array) {
  return cuda::openDevice(array.tensor.device.index);
}

static int parseGpu(std::string_view name) {
  runtime::DeviceId device = parseDevice(name);
  if (device.isCpu())
    fail(ErrorKind::Usage, "the device must be a GPU, as in 'cuda' or 'cuda:1', not '{}'", name);
  return device.index;
}

static DeviceArray allocate(HostType type, int gpu) {
  std::shared_ptr<runtime::Device> device = cuda::openDevice(gpu);
  Buffer data = device->allocate(type.getByteCount());
  return {{std::move(type), std::move(data), device->id}};
}

static DeviceArray upload(nb::handle source, std::string_view device) {
  int gpu = parseGpu(device);
  std::optional<BorrowedArray> array;
  try {
    array.emplace(source);
  } catch (const Error &error) {
    fail(error.kind, "the array {}", error.what());
  }
  nb::gil_scoped_release released;
  std::shared_ptr<runtime::Device> owner = cuda::openDevice(gpu);
  return {{array->type, owner->upload(array->lend()), owner->id}};
}

static nb::object download(const DeviceArray &array) {
  HostTensor copy;
  {
    nb::gil_scoped_release released;
    copy = openOwner(array)->download(array.tensor.type, array.tensor.data);
  }
  return toArray(copy, Framework::NumPy);
}

static void clear(const DeviceArray &array) {
  if (int64_t bytes = array.tensor.type.getByteCount())
    openOwner(array)->fillWithZeros(array.tensor.data.get(), bytes);
}

/// The rows that an int or a slice selects. They share the memory.
static DeviceArray selectRows(const DeviceArray &array, nb::handle index) {
  const auto &[type, data, device] = array.tensor;
  if (type.sizes.empty())
    throw nb::index_error("an array of rank 0 has no rows");
  HostType part{type.dtype, {type.sizes.begin() + 1, type.sizes.end()}};
  int64_t rowBytes = part.getByteCount(), rows = type.sizes[0], first = 0;
  if (nb::isinstance<nb::slice>(index)) {
    auto [start, stop, step, count] = nb::borrow<nb::slice>(index).compute(rows);
    if (step != 1)
      throw nb::index_error("a slice of a DeviceArray takes no steps");
    first = start;
    part.sizes.insert(part.sizes.begin(), int64_t(count));
  } else if (!PyIndex_Check(index.ptr()) || !nb::try_cast(index, first)) {
    throw nb::type_error("the index of a DeviceArray is one int or one slice");
  } else if (first < -rows || first >= rows) {
    throw nb::index_error(format("index {} is out of range for {} rows", first, rows).c_str());
  } else if (first < 0) {
    first += rows;
  }
  return {{std::move(part), Buffer(data, data.get() + first * rowBytes), device}};
}

static void copyWithin(const DeviceArray &target, const DeviceArray &source) {
  if (int64_t bytes = source.tensor.type.getByteCount())
    openOwner(target)->copyWithin(target.tensor.data.get(), source.tensor.data.get(), bytes);
}

static DeviceArray duplicate(const DeviceArray &array) {
  DeviceArray copy = allocate(array.tensor.type, array.tensor.device.index);
  copyWithin(copy, array);
  return copy;
}

static void assignRows(const DeviceArray &array, nb::handle index, const DeviceArray &source) {
  DeviceArray target = selectRows(array, index);
  const runtime::DeviceTensor &to = target.tensor, &from = source.tensor;
  if (to.type != from.type || to.device != from.device)
    fail(ErrorKind::Usage, "{} on {} cannot take {} on {}", to.type, to.device, from.type,
         from.device);
  int64_t distance = intptr_t(to.data.get()) - intptr_t(from.data.get());
  nb::gil_scoped_release released;
  copyWithin(target, std::abs(distance) < to.type.getByteCount() ? duplicate(source) : source);
}

nb::object python::shareElements(const DeviceArray &array) {
  const auto &[type, data, device] = array.tensor;
  std::vector<size_t> sizes(type.sizes.begin(), type.sizes.end());
  return nb::cast(nb::ndarray<nb::array_api>(data.get(), sizes.size(), sizes.data(),
                                             keepAlive(data), nullptr, toDLPack(type.dtype),
                                             nb::device::cuda::value, device.index));
}

/// Waiting here makes the elements ready for any stream of the consumer's. That may go on to use
/// others than the one that it names.
static nb::object exportCapsule(const DeviceArray &array, std::optional<intptr_t> stream,
                                const nb::kwargs &options) {
  if (stream != unorderedStream) {
    nb::gil_scoped_release released;
    openOwner(array)->wait();
  }
  cuda::lend(array.tensor.data, cuda::Borrower::AnyStream);
  return shareElements(array).attr("__dlpack__")(**options);
}

/// PyTorch's allocator keeps all that it has ever used, and may so hold most of the GPU.
static void emptyTorchCache() {
  nb::gil_scoped_acquire acquired;
  if (nb::handle cuda = PyDict_GetItemString(PyImport_GetModuleDict(), "torch.cuda"))
    cuda.attr("empty_cache")();
}

static DeviceArray makeZeros(std::vector<int64_t> sizes, std::string_view dtype,
                             std::string_view device) {
  for (int number = 0; number <= int(DType::F4E2M1FNx2); ++number)
    if (getPythonName(DType(number)) == dtype) {
      DeviceArray array = allocate({DType(number), std::move(sizes)}, parseGpu(device));
      clear(array);
      return array;
    }
  fail(ErrorKind::Usage, "there is no dtype '{}'", dtype);
}

void python::defineDeviceArrays(nb::module_ &module) {
  cuda::setCacheReleaser(emptyTorchCache);
  auto withoutGil = nb::call_guard<nb::gil_scoped_release>();
  nb::class_<DeviceArray>(module, "DeviceArray", "A dense array in the memory of a GPU.")
      .def_static("from_host", upload, "array"_a, "device"_a = "cuda")
      .def_static("zeros", makeZeros, "shape"_a, "dtype"_a, "device"_a = "cuda", withoutGil)
      .def_prop_ro(
          "shape",
          [](const DeviceArray &self) { return nb::tuple(nb::cast(self.tensor.type.sizes)); })
      .def_prop_ro("dtype",
                   [](const DeviceArray &self) { return getPythonName(self.tensor.type.dtype); })
      .def_prop_ro("device", [](const DeviceArray &self) { return toString(self.tensor.device); })
      .def("numpy", download)
      .def("copy", duplicate, withoutGil)
      .def("clear", clear, withoutGil)
      .def("__getitem__", selectRows)
      .def("__setitem__", assignRows)
      .def("__dlpack__", exportCapsule, nb::kw_only(), "stream"_a.none() = nb::none(), "options"_a)
      .def("__dlpack_device__",
           [](const DeviceArray &self) {
             return nb::make_tuple(nb::device::cuda::value, self.tensor.device.index);
           })
      .def("__array__",
           [](const DeviceArray &, const nb::args &, const nb::kwargs &) {
             throw nb::type_error("a DeviceArray is on a GPU; its numpy() gives a copy");
           })
      .def("__repr__", [](const DeviceArray &self) {
        return format("<rushlight.DeviceArray {} on {}>", self.tensor.type, self.tensor.device);
      });
  module.def("name_device", [](std::string_view name) { return toString(parseDevice(name)); });
  module.def("get_gpu_architecture",
             [](std::string_view name) { return cuda::describeGpu(parseGpu(name)).architecture; });
  module.def("get_free_gpu_memory",
             [](std::string_view name) { return cuda::getFreeMemory(parseGpu(name)); });
}
