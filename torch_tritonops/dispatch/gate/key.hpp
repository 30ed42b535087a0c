// A call as a row of integers: all that its plan may depend on.
#pragma once

#include <torch/csrc/utils/pybind.h>

#include <ATen/core/IListRef.h>
#include <ATen/core/ivalue.h>
#include <pybind11/complex.h>

#include <bit>

// Its header would bring in all of autograd, for the build to parse.
TORCH_PYTHON_API extern PyObject* THPVariableClass;

namespace tritonops {

using Words = c10::ArrayRef<int64_t>;

constexpr int64_t kVectorBytes = 16;

// Those for which the gate declines by itself.
enum Reason { kOverlap, kUnfit, kOpaque, kRare, kTransfer, kDense, kMany, kLaidOutAlike, kReasons };

// Each value starts with its kind, so 1, 1.0 and True differ, and no key is a prefix of another.
enum Kind : int64_t { kNone, kInt, kBool, kDouble, kComplex, kString, kList, kTensor, kScalar };

// A key starts with these, and goes on with the arguments.
enum Header { kEntry, kForce, kDeterministic, kArguments };

inline std::string_view bytes_of(Words key) {
  return {reinterpret_cast<const char*>(key.data()), key.size() * sizeof(int64_t)};
}

// Whether a tensor is just its strides and its memory: no lazy negation, no subclass, no names.
inline bool is_plain(const c10::TensorImpl& tensor) {
  using c10::DispatchKey, c10::DispatchKeySet;
  constexpr auto above =
      c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset;
  const auto keys = tensor.key_set() - above;
  return (keys == DispatchKeySet(DispatchKey::CUDA) || keys == DispatchKeySet(DispatchKey::CPU)) &&
         tensor.has_storage() && !tensor.is_wrapped_number();
}

// 0 if it has no memory. Unlike `mutable_data`, `data` does not make a copy-on-write tensor copy.
inline int64_t address_of(const c10::TensorImpl& tensor) {
  const auto base = reinterpret_cast<int64_t>(tensor.unsafe_storage().data());
  return base ? base + tensor.storage_offset() * static_cast<int64_t>(tensor.itemsize()) : 0;
}

// A call's key, and what a run needs besides. The caller keeps the tensors alive.
struct Call {
  c10::SmallVector<int64_t, 96> words;
  c10::SmallVector<c10::TensorImpl*, 8> tensors;  // by slot
  c10::SmallVector<int64_t, 8> addresses;         // by slot
  c10::SmallVector<c10::Scalar, 2> scalars;
  c10::SmallVector<int64_t, 4> scalar_words;
  int64_t bytes = 0;       // in all the tensors
  bool by_kind = false;    // a number that is written now is read from each call
  bool is_opaque = false;  // no key can hold one of the arguments

  template <class... Integers>
  void push(Integers... integers) {
    (words.push_back(static_cast<int64_t>(integers)), ...);
  }

  void write(const c10::IValue& value) {
    if (value.isTensor()) return write(value.toTensor());
    if (value.isNone()) return push(kNone);
    if (value.isString()) return write(value.toStringView());
    if (value.isList()) {
      push(kList, value.toListRef().size());
      for (const auto& item : value.toListRef()) write(item);
      return;
    }
    const auto start = words.size();
    if (value.isInt()) {
      push(kInt, value.toInt());
    } else if (value.isBool()) {
      push(kBool, value.toBool());
    } else if (value.isDouble()) {
      push(kDouble, std::bit_cast<int64_t>(value.toDouble()));
    } else if (value.isComplexDouble()) {
      const auto parts = std::bit_cast<std::array<int64_t, 2>>(value.toComplexDouble());
      push(kComplex, parts[0], parts[1]);
    } else {
      is_opaque = true;
    }
    if (!by_kind || is_opaque) return;
    // A zero of its kind stands in the key.
    std::fill(words.begin() + start + 1, words.end(), 0);
    words.insert(words.begin() + start, kScalar);
    scalars.push_back(value.toScalar());
  }

  // An argument of a function that Python calls by name.
  void write(py::handle value, int depth = 0) {
    PyObject* const object = value.ptr();
    int overflows = 0;
    if (PyLong_CheckExact(object)) {
      push(kInt, PyLong_AsLongLongAndOverflow(object, &overflows));
      is_opaque |= overflows != 0;
    } else if (PyObject_TypeCheck(object, reinterpret_cast<PyTypeObject*>(THPVariableClass))) {
      write(value.cast<at::Tensor>());
    } else if ((PyTuple_Check(object) || PyList_Check(object)) && depth < 4) {
      const auto items = PySequence_Fast_ITEMS(object);
      push(kList, Py_SIZE(object));
      for (const auto item : c10::ArrayRef(items, Py_SIZE(object))) {
        write(py::handle(item), depth + 1);
      }
    } else if (PyUnicode_CheckExact(object) && PyUnicode_IS_ASCII(object)) {
      write(value.cast<std::string_view>());
    } else if (PyBool_Check(object)) {
      push(kBool, object == Py_True);
    } else if (PyFloat_CheckExact(object)) {
      write(PyFloat_AS_DOUBLE(object));
    } else {
      push(kNone);
      is_opaque |= !value.is_none();
    }
  }

  // These write what their boxed forms would, without allocating.
  void write(std::string_view text) {
    push(kString, text.size());
    for (const char letter : text) push(letter);
  }

  void write(c10::IntArrayRef integers) {
    push(kList, integers.size());
    for (const auto integer : integers) push(kInt, integer);
  }

  void write(c10::SymIntArrayRef integers) {
    const auto concrete = c10::asIntArrayRefSlowOpt(integers);
    is_opaque |= !concrete;
    if (concrete) write(*concrete);
  }

  void write(const at::ITensorListRef& list) {
    push(kList, list.size());
    for (const auto& tensor : list) write(tensor);
  }

  void write(const at::Tensor& value) {
    if (!value.defined()) return push(kNone);
    auto& tensor = *value.unsafeGetTensorImpl();
    const bool plain = is_plain(tensor);
    const auto address = plain ? address_of(tensor) : 0;
    tensors.push_back(&tensor);
    addresses.push_back(address);
    const auto device = tensor.device();
    push(kTensor, value.scalar_type(), device.type(), device.index(), address % kVectorBytes,
         address == 0, plain ? tensor.dim() : 0);
    if (!plain) return;
    bytes += std::min(tensor.numel(), int64_t{1} << 40) * static_cast<int64_t>(tensor.itemsize());
    for (const auto size : tensor.sizes()) push(size);
    for (const auto stride : tensor.strides()) push(stride);
  }

  template <class Other>
  void write(const Other& value) {
    write(c10::IValue(value));
  }
};

// The planner is shown the key and not the call, so it cannot depend on what the key leaves out.
struct KeyReader {
  const int64_t* next;
  py::object description;

  py::object read() {
    switch (*next++) {
      case kInt:
        return read_int();
      case kBool:
        return py::bool_(*next++ != 0);
      case kDouble:
        return py::float_(read_double());
      case kComplex:
        return py::cast(std::complex<double>{read_double(), read_double()});
      case kString: {
        const auto length = *next++;
        next += length;
        return py::str(std::string(next - length, next));
      }
      case kList:
        return read_tuple(*next++, &KeyReader::read);
      case kTensor:
        return read_operand();
      case kScalar:
        return description.attr("scalar")(py::type::of(read()));
      default:
        return py::none();
    }
  }

  py::object read_int() { return py::int_(*next++); }

  double read_double() { return std::bit_cast<double>(*next++); }

  py::tuple read_tuple(int64_t length, py::object (KeyReader::*read_item)()) {
    py::tuple items(length);
    for (int64_t at = 0; at < length; ++at) items[at] = (this->*read_item)();
    return items;
  }

  py::object read_operand() {
    const auto dtype = static_cast<at::ScalarType>(*next++);
    const auto type = static_cast<c10::DeviceType>(*next++);
    const c10::Device device(type, static_cast<c10::DeviceIndex>(*next++));
    const auto misalignment = *next++;
    const bool lazy = *next++;
    const auto rank = *next++;
    const auto sizes = read_tuple(rank, &KeyReader::read_int);
    const auto strides = read_tuple(rank, &KeyReader::read_int);
    return description.attr("tensor")(sizes, strides, dtype, device, misalignment, lazy);
  }
};

}  // namespace tritonops
