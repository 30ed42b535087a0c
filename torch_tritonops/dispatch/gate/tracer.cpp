#include "tracer.hpp"

namespace tritonops {
namespace {

using enum Operation;
using Id = Tape::Id;
using MaybeId = std::optional<Id>;

struct Traced {
  PyObject base;
  uint64_t serial;  // of its tracer
  Id node;
  bool is_real;
  int64_t value;
};

thread_local Tracer* current_tracer = nullptr;
uint64_t tracers_so_far = 0;

PyTypeObject* traced_type();

const Traced* as_traced(PyObject* object) {
  return Py_IS_TYPE(object, traced_type()) ? reinterpret_cast<Traced*>(object) : nullptr;
}

bool is_live(const Traced* traced) {
  return traced && current_tracer && traced->serial == current_tracer->serial;
}

PyObject* plain_number(int64_t value, bool is_real) {
  return is_real ? PyFloat_FromDouble(std::bit_cast<double>(value)) : PyLong_FromLongLong(value);
}

PyObject* number_for(Id id) {
  const auto& node = current_tracer->tape[id];
  if (node.operation == kConstant) return plain_number(node.value, node.is_real);
  auto* traced = PyObject_New(Traced, traced_type());
  if (traced) *traced = {traced->base, current_tracer->serial, id, node.is_real, node.value};
  return reinterpret_cast<PyObject*>(traced);
}

// An object as plain Python would have it. Unless it is only to be shown, that takes a guard.
class Plain {
 public:
  explicit Plain(PyObject* object, bool guards = true) {
    const auto* traced = as_traced(object);
    if (guards && is_live(traced)) current_tracer->tape.fix(traced->node);
    object_ = traced ? plain_number(traced->value, traced->is_real) : Py_NewRef(object);
  }
  Plain(const Plain&) = delete;
  ~Plain() { Py_XDECREF(object_); }
  operator PyObject*() const { return object_; }

 private:
  PyObject* object_;
};

// The operation on two integers and on two reals. `kCopy` stands for none.
struct Forms {
  Operation integers, reals = kCopy;
};

MaybeId compute(Forms forms, MaybeId left, MaybeId right) {
  if (!left || !right) return std::nullopt;
  Tape& tape = current_tracer->tape;
  if (!tape[*left].is_real && !tape[*right].is_real && forms.integers != kCopy) {
    return tape.compute(forms.integers, *left, *right);
  }
  for (auto* side : {&left, &right}) {
    if (!tape[**side].is_real) *side = tape.compute(kToReal, **side, **side);
  }
  if (!left || !right || forms.reals == kCopy) return std::nullopt;
  return tape.compute(forms.reals, *left, *right);
}

MaybeId node_of(PyObject* object) {
  return current_tracer ? current_tracer->node_of(object) : std::nullopt;
}

MaybeId zero() { return current_tracer ? current_tracer->tape.constant(0) : MaybeId(); }

template <binaryfunc otherwise, Operation integers, Operation reals = kCopy>
PyObject* binary(PyObject* a, PyObject* b) {
  const auto left = node_of(a), result = compute({integers, reals}, left, node_of(b));
  return result ? number_for(*result) : otherwise(Plain(a), Plain(b));
}

template <unaryfunc function>
PyObject* on_value(PyObject* self) {
  return function(Plain(self));
}

PyObject* negative(PyObject* self) {
  const auto result = compute({kSubtract}, zero(), node_of(self));
  return result ? number_for(*result) : PyNumber_Negative(Plain(self));
}

PyObject* absolute(PyObject* self) {
  const auto node = node_of(self);
  const auto result = compute({kGcd}, zero(), node);
  return result ? number_for(*result) : PyNumber_Absolute(Plain(self));
}

PyObject* compare(PyObject* a, PyObject* b, int relation) {
  if (!as_traced(b) && !PyNumber_Check(b)) Py_RETURN_NOTIMPLEMENTED;
  auto left = node_of(a), right = node_of(b);
  if (relation == Py_GT || relation == Py_LE) std::swap(left, right);
  const bool is_equality = relation == Py_EQ || relation == Py_NE;
  const auto forms = is_equality ? Forms{kEqual, kRealEqual} : Forms{kLess, kRealLess};
  const auto result = compute(forms, left, right);
  if (!result) return PyObject_RichCompare(Plain(a), Plain(b), relation);
  const bool is_negated = relation == Py_NE || relation == Py_LE || relation == Py_GE;
  return PyBool_FromLong(current_tracer->tape.fix(*result) != is_negated);
}

int is_true(PyObject* self) {
  const auto is_zero = compute({kEqual, kRealEqual}, zero(), node_of(self));
  return is_zero ? !current_tracer->tape.fix(*is_zero) : PyObject_IsTrue(Plain(self));
}

PyObject* bit_length(PyObject* self, PyObject*) {
  const auto node = node_of(self), result = compute({kBitLength}, node, node);
  return result ? number_for(*result) : PyObject_CallMethod(Plain(self), "bit_length", nullptr);
}

// Over a tuple, without a guard. None asks the caller to use Python's own.
template <Operation integers, Operation reals = kCopy>
PyObject* reduce(PyObject*, PyObject* values) {
  if (!PyTuple_Check(values) || !PyTuple_GET_SIZE(values)) Py_RETURN_NONE;
  auto result = node_of(PyTuple_GET_ITEM(values, 0));
  // The gcd of a lone number is not itself, but its gcd with itself.
  for (Py_ssize_t at = PyTuple_GET_SIZE(values) > 1; at < PyTuple_GET_SIZE(values); ++at) {
    result = compute({integers, reals}, result, node_of(PyTuple_GET_ITEM(values, at)));
  }
  return result ? number_for(*result) : Py_NewRef(Py_None);
}

PyObject* power(PyObject* a, PyObject* b, PyObject* modulus) {
  return PyNumber_Power(Plain(a), Plain(b), Plain(modulus));
}

Py_hash_t hash(PyObject* self) { return PyObject_Hash(Plain(self)); }

PyObject* represent(PyObject* self) { return PyObject_Repr(Plain(self, /*guards=*/false)); }

// So that `isinstance` takes it for what it stands for.
PyObject* apparent_class(PyObject* self, void*) {
  return Py_NewRef(as_traced(self)->is_real ? &PyFloat_Type : &PyLong_Type);
}

PyTypeObject* traced_type() {
  static PyMethodDef methods[] = {
      {"bit_length", bit_length, METH_NOARGS},
      {"traced_gcd", reduce<kGcd>, METH_O},
      {"traced_min", reduce<kMinimum, kMinimumOfReals>, METH_O},
      {"traced_max", reduce<kMaximum, kMaximumOfReals>, METH_O},
      {},
  };
  static PyGetSetDef attributes[] = {{"__class__", apparent_class}, {}};
  const auto slot = [](int number, auto* to) { return PyType_Slot{number, (void*)to}; };
  static PyType_Slot slots[] = {
      slot(Py_nb_add, &binary<PyNumber_Add, kAdd, kAddReals>),
      slot(Py_nb_subtract, &binary<PyNumber_Subtract, kSubtract, kSubtractReals>),
      slot(Py_nb_multiply, &binary<PyNumber_Multiply, kMultiply, kMultiplyReals>),
      slot(Py_nb_true_divide, &binary<PyNumber_TrueDivide, kCopy, kDivideReals>),
      slot(Py_nb_floor_divide, &binary<PyNumber_FloorDivide, kFloorDivide>),
      slot(Py_nb_remainder, &binary<PyNumber_Remainder, kModulo>),
      slot(Py_nb_lshift, &binary<PyNumber_Lshift, kShiftLeft>),
      slot(Py_nb_rshift, &binary<PyNumber_Rshift, kShiftRight>),
      slot(Py_nb_and, &binary<PyNumber_And, kAnd>),
      slot(Py_nb_or, &binary<PyNumber_Or, kOr>),
      slot(Py_nb_xor, &binary<PyNumber_Xor, kCopy>),
      slot(Py_nb_divmod, &binary<PyNumber_Divmod, kCopy>),
      slot(Py_nb_power, power),
      slot(Py_nb_negative, negative),
      slot(Py_nb_absolute, absolute),
      slot(Py_nb_invert, &on_value<PyNumber_Invert>),
      slot(Py_nb_index, &on_value<PyNumber_Index>),
      slot(Py_nb_int, &on_value<PyNumber_Long>),
      slot(Py_nb_float, &on_value<PyNumber_Float>),
      slot(Py_nb_bool, is_true),
      slot(Py_tp_richcompare, compare),
      slot(Py_tp_hash, hash),
      slot(Py_tp_repr, represent),
      slot(Py_tp_methods, methods),
      slot(Py_tp_getset, attributes),
      {},
  };
  static PyType_Spec spec{"tritonops_gate.Traced", sizeof(Traced), 0,
                          Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
  static PyObject* type = nullptr;
  if (!type) type = PyType_FromSpec(&spec);
  return reinterpret_cast<PyTypeObject*>(type);
}

}  // namespace

Tracer::Tracer() : serial(++tracers_so_far), outer_(current_tracer) { current_tracer = this; }

Tracer::~Tracer() { current_tracer = outer_; }

PyObject* Tracer::input(size_t word, int64_t value, int64_t lowest) {
  return number_for(tape.input(word, value, lowest));
}

std::optional<Tape::Id> Tracer::node_of(PyObject* number) {
  if (const auto* traced = as_traced(number)) {
    // One from an earlier trace comes out of a cache, whose key has guarded all that it hangs on.
    return is_live(traced) ? traced->node : tape.constant(traced->value, traced->is_real);
  }
  if (PyFloat_CheckExact(number)) {
    return tape.constant(std::bit_cast<int64_t>(PyFloat_AS_DOUBLE(number)), true);
  }
  if (!PyLong_Check(number)) return std::nullopt;
  int overflows = 0;
  const auto value = PyLong_AsLongLongAndOverflow(number, &overflows);
  return overflows ? MaybeId() : tape.constant(value);
}

}  // namespace tritonops
