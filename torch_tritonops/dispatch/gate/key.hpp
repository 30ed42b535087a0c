// A call as a row of integers: all that its plan may depend on.
#pragma once

#include <torch/csrc/utils/pybind.h>

#include <ATen/core/IListRef.h>
#include <ATen/core/ivalue.h>
#include <pybind11/complex.h>

#include <bit>

namespace tritonops {

using Words = c10::ArrayRef<int64_t>;
using Addresses = c10::SmallVector<int64_t, 8>;

constexpr int64_t kVectorBytes = 16;

inline std::string_view bytes_of(Words key) {
  return {reinterpret_cast<const char*>(key.data()), key.size() * sizeof(int64_t)};
}

// Each value starts with its kind, so 1, 1.0 and True differ, and no key is a prefix of another.
enum Kind : int64_t { kNone, kInt, kBool, kDouble, kComplex, kString, kList, kTensor, kOpaque };

// Whether a tensor is just its strides and its memory: no lazy negation, no subclass, no names.
inline bool is_plain(const c10::TensorImpl& tensor) {
  using c10::DispatchKey, c10::DispatchKeySet;
  constexpr auto above =
      c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset;
  const auto keys = tensor.key_set() - above;
  return (keys == DispatchKeySet(DispatchKey::CUDA) || keys == DispatchKeySet(DispatchKey::CPU)) &&
         tensor.has_storage() && !tensor.is_wrapped_number();
}

struct KeyWriter {
  c10::SmallVector<int64_t, 96> words;
  Addresses addresses;  // by slot
  const c10::TensorImpl* first = nullptr;
  int64_t bytes = 0;  // in all the tensors

  template <class... Integers>
  void push(Integers... integers) {
    (words.push_back(static_cast<int64_t>(integers)), ...);
  }

  void write(const c10::IValue& value) {
    if (value.isInt()) {
      push(kInt, value.toInt());
    } else if (value.isTensor()) {
      write(value.toTensor());
    } else if (value.isList()) {
      push(kList, value.toListRef().size());
      for (const auto& item : value.toListRef()) write(item);
    } else if (value.isNone()) {
      push(kNone);
    } else if (value.isBool()) {
      push(kBool, value.toBool());
    } else if (value.isDouble()) {
      push(kDouble, std::bit_cast<int64_t>(value.toDouble()));
    } else if (value.isComplexDouble()) {
      const auto parts = std::bit_cast<std::array<int64_t, 2>>(value.toComplexDouble());
      push(kComplex, parts[0], parts[1]);
    } else if (value.isString()) {
      push(kString, value.toStringRef().size());
      for (const char letter : value.toStringRef()) push(letter);
    } else {
      push(kOpaque);
    }
  }

  // These four write what their boxed forms would, without allocating.
  void write(c10::IntArrayRef integers) {
    push(kList, integers.size());
    for (const auto integer : integers) push(kInt, integer);
  }

  void write(c10::SymIntArrayRef integers) {
    const auto concrete = c10::asIntArrayRefSlowOpt(integers);
    concrete ? write(*concrete) : push(kOpaque);
  }

  void write(const at::ITensorListRef& tensors) {
    push(kList, tensors.size());
    for (const auto& tensor : tensors) write(tensor);
  }

  void write(const at::Tensor& value) {
    if (!value.defined()) return push(kNone);
    const auto& tensor = *value.unsafeGetTensorImpl();
    const bool plain = is_plain(tensor);
    // `data`, unlike `mutable_data`, does not make a copy-on-write tensor copy itself.
    auto address = plain ? reinterpret_cast<int64_t>(tensor.unsafe_storage().data()) : 0;
    if (address) address += tensor.storage_offset() * static_cast<int64_t>(tensor.itemsize());
    addresses.push_back(address);
    if (!first) first = &tensor;
    const auto device = tensor.device();
    const auto rank = plain ? tensor.dim() : 0;
    push(kTensor, value.scalar_type(), device.type(), device.index(), address % kVectorBytes,
         address == 0, rank);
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
  py::handle make_operand;
  py::list operands{};  // by slot

  py::object read() {
    switch (*next++) {
      case kNone:
        return py::none();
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
      default:
        return py::ellipsis();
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
    auto operand = make_operand(sizes, strides, dtype, device, misalignment, lazy);
    operands.append(operand);
    return operand;
  }
};

}  // namespace tritonops
