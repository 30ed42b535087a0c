// A call's arguments, written down as its key.
#pragma once

#include <ATen/core/IListRef.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <bit>

#include "gil.hpp"
#include "key.hpp"

namespace tritonops {

// Whether a tensor is just its strides and its memory: no lazy negation, no subclass, no names.
inline bool is_bare(const c10::TensorImpl& tensor) {
  using c10::DispatchKey, c10::DispatchKeySet;
  constexpr auto above =
      c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset;
  const auto keys = tensor.key_set() - above;
  return (keys == DispatchKeySet(DispatchKey::CUDA) || keys == DispatchKeySet(DispatchKey::CPU)) &&
         tensor.has_storage();
}

inline bool is_plain(const c10::TensorImpl& tensor) {
  return is_bare(tensor) && !tensor.is_wrapped_number();
}

// 0 if it has no memory. Unlike `mutable_data`, `data` does not make a copy-on-write tensor copy.
inline int64_t address_of(const c10::TensorImpl& tensor, int64_t if_absent = 0) {
  const auto* memory = tensor.unsafe_storage().data();
  const auto base = memory ? reinterpret_cast<int64_t>(memory) : if_absent;
  return base ? base + tensor.storage_offset() * static_cast<int64_t>(tensor.itemsize()) : 0;
}

// The value of a tensor with no dims on the CPU, such as the 2 of `x + 2`.
std::optional<c10::Scalar> number_in(const c10::TensorImpl& tensor);

// The same device, with the current one's index if it has none.
c10::Device with_index(c10::Device device);

c10::Allocator* allocator_of(c10::Device device);

// A call's key, and what a run needs besides. The caller keeps the tensors alive.
struct Call {
  c10::SmallVector<int64_t, 96> words;
  c10::SmallVector<c10::TensorImpl*, 8> tensors;  // by slot
  c10::SmallVector<int64_t, 8> addresses;         // by slot
  c10::SmallVector<uint32_t, 8> places;           // by slot: where its fields start among the words
  c10::SmallVector<c10::Scalar, 2> scalars;
  c10::SmallVector<int64_t, 8> scalar_words;
  int64_t bytes = 0;                  // in all the tensors
  bool by_kind = false;               // a number that is written now is read from each call
  bool is_cuda = false;               // so a tensor on the CPU may be such a number
  bool is_opaque = false;             // no key can hold one of the arguments
  int64_t address_if_absent = 0;      // of a storage that has no memory
  std::optional<c10::Device> device;  // of the first tensor
  std::optional<PythonLease> lease;

  at::Tensor tensor(size_t slot) const {
    using Owner = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
    return at::Tensor(Owner::reclaim_copy(tensors[slot]));
  }

  template <class... Integers>
  void push(Integers... integers) {
    words.append({static_cast<int64_t>(integers)...});
  }

  void write(const c10::IValue& value, int64_t scalars_dtype = kNoDtype) {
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
    words.insert(words.begin() + start, {kScalar, scalars_dtype});
    scalars.push_back(value.toScalar());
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

  template <size_t count>
  void write(std::array<bool, count> flags) {
    push(kList, count);
    for (const bool flag : flags) push(kBool, flag);
  }

  void write(const at::OptionalIntArrayRef& integers) { integers ? write(*integers) : push(kNone); }

  void write(const at::OptionalSymIntArrayRef& sizes) { sizes ? write(*sizes) : push(kNone); }

  void write(const std::optional<at::Tensor>& value) { value ? write(*value) : push(kNone); }

  void write(const at::ITensorListRef& list) {
    push(kList, list.size());
    for (const auto& tensor : list) write(tensor);
  }

  void write(const at::Tensor& value) {
    if (!value.defined()) return push(kNone);
    auto& tensor = *value.unsafeGetTensorImpl();
    const bool is_wrapped = tensor.is_wrapped_number();
    if (by_kind && tensor.is_cpu() && (is_cuda || is_wrapped)) {
      if (const auto number = number_in(tensor)) {
        return write(c10::IValue(*number), is_wrapped ? kNoDtype : int64_t(value.scalar_type()));
      }
    }
    const bool plain = is_plain(tensor);
    const auto address = plain ? address_of(tensor, address_if_absent) : 0;
    tensors.push_back(&tensor);
    addresses.push_back(address);
    places.push_back(words.size() + 1);
    const auto own = tensor.device();
    device = device.value_or(own);
    push(kTensor, value.scalar_type(), own.type(), own.index(), address % kVectorBytes,
         address == 0, plain ? tensor.dim() : 0);
    if (!plain) return;
    bytes += std::min(tensor.numel(), int64_t{1} << 40) * static_cast<int64_t>(tensor.itemsize());
    for (const auto each : {tensor.sizes(), tensor.strides()}) {
      words.append(each.begin(), each.end());
    }
  }

  template <class Other>
  void write(const Other& value) {
    write(c10::IValue(value));
  }
};

}  // namespace tritonops
