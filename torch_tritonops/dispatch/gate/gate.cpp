// From a call's key to its answer: by the cache, by its class, or at last by Python.

#include "gate.hpp"

#include <ATen/Context.h>

#include "bridge.hpp"
#include "call.hpp"

namespace tritonops {
namespace {

constexpr std::chrono::seconds kPatienceForAPlan{10}, kPatienceForALoad{300};

constexpr size_t kMostWaitingCalls = 4096;  // more than a step has of different ones

const at::Context& context = at::globalContext();

}  // namespace

Gate::Gate(bool is_cuda, size_t capacity, PythonObject describe, std::vector<std::string> reasons)
    : key(is_cuda ? c10::DispatchKey::CUDA : c10::DispatchKey::CPU),
      describe(describe),
      reasons(std::move(reasons)),
      cache(capacity) {}

void Gate::begin(Call& call, PythonObject planner, Setting setting, bool follows_cudnn) const {
  call.is_cuda = key == c10::DispatchKey::CUDA;
  const bool deterministic = context.deterministicAlgorithms();
  call.push(reinterpret_cast<int64_t>(planner), setting.coverage, setting.force, deterministic,
            deterministic && context.deterministicAlgorithmsWarnOnly(),
            follows_cudnn && context.userEnabledCuDNN(),
            follows_cudnn && context.allowTF32CuDNN(at::Float32Op::CONV));
}

SharedAnswer Gate::decide(Call& call, const Op* op, Setting setting, bool counts) {
  // An op that is on only for its corrections is otherwise off, and those calls are not counted.
  counts = counts && op && setting.coverage != Coverage::kCorrections;
  const auto decline = [&](Reason reason) -> SharedAnswer {
    if (counts) ++*op->declined[reason];
    return nullptr;
  };
  if (call.is_opaque) return decline(kOpaque);
  auto answer = cache.find(call.words);
  if (!answer) {
    auto found = answer_new_key(call, op, setting);
    if (const auto* reason = std::get_if<Reason>(&found)) return decline(*reason);
    cache.put(call.words, answer = std::get<SharedAnswer>(std::move(found)));
  }
  if (!answer->plan) {
    if (counts) ++*answer->counter;
    return nullptr;
  }
  if (answer->plan->standing == Standing::kFailed && !setting.verify) return decline(kDiffers);
  if (const auto reason = answer->prepare(call)) return decline(*reason);
  // Whether a result repeats, or is right at all, must not depend on how far a compile has got.
  const bool must_wait =
      setting.compiles_in_background() && (call.words[kDeterministic] || answer->plan->corrects);
  const auto compile = must_wait ? Compile::kWait : setting.compile;
  if (const auto reason = load_for(*answer, call, compile)) return decline(*reason);
  return answer;
}

std::variant<SharedAnswer, Reason> Gate::answer_new_key(const Call& call, const Op* op,
                                                        Setting setting) {
  const auto hash = std::hash<std::string_view>{}(bytes_of(call.words));
  auto missing = admission.recall(hash);
  const bool is_new = !missing;
  if (is_new || !classes.is_still_missing(*missing)) {
    if (auto answer = classes.find(call.words, missing.emplace())) return ++by_class, answer;
  }
  const bool may_wait = op && !setting.admits_all && !call.words[kForce] &&  //
                        !(op->needs_same_path && call.words[kDeterministic]);
  const bool keeps_pace = may_wait && !op->may_correct && is_paced(setting);
  const bool has_time = !keeps_pace || pace.has_time();
  if (has_time && (!may_wait || admission.admits(hash, *missing, call.bytes, op->free_plans))) {
    return pace.spend(keeps_pace, [&] { return ask_python(call.words, op); });
  }
  if (is_new && setting.compiles_in_background()) remember_as_waiting(call.words, op);
  by_admission += is_new;
  return !has_time ? kPaced : Admission::is_small(call.bytes) ? kRare : kRareInItsClass;
}

bool Gate::is_paced(Setting setting) const {
  const bool may_be = !setting.force && !context.deterministicAlgorithms();
  return may_be && (setting.compile == Compile::kBackground ||
                    (setting.compile == Compile::kAuto && !has_patience));
}

std::variant<SharedAnswer, Reason> Gate::ask_python(Words words, const Op* op) {
  ++by_python;
  const auto answer = std::make_shared<SharedAnswer>();
  auto job = [this, op, answer, key = words.vec()] {
    const Bypass planning_copies_too;
    *answer = plan_in_python(*this, key, op);
  };
  if (!run_in_python(std::move(job), kPatienceForAPlan)) return kBusy;
  if (!*answer) return kUnplanned;
  return *answer;
}

void Gate::remember_as_waiting(Words key, const Op* op) {
  const std::lock_guard lock(tables_mutex);
  if (waiting_calls_.size() == kMostWaitingCalls) waiting_calls_.pop_front();
  waiting_calls_.emplace_back(key.vec(), op);
}

void Gate::admit_waiting_calls() {
  decltype(waiting_calls_) calls;
  {
    const std::lock_guard lock(tables_mutex);
    calls.swap(waiting_calls_);
  }
  const Bypass planning_copies_too;
  for (const auto& [key, op] : calls) {
    Branch missing;
    auto answer = classes.find(key, missing);
    if (!answer) answer = plan_in_python(*this, key, op);
    if (answer && answer->plan) load_all(*answer, Compile::kBackground);
  }
}

std::optional<Reason> Gate::load_for(const Answer& answer, Call& call, Compile compile) {
  if (const auto reason = load_all(answer, compile)) return reason;
  const bool needs_python = std::ranges::any_of(answer.plan->steps, [](const auto& step) {
    const auto* launch = std::get_if<Launch>(&step);
    return launch && launch->kernel->launcher.in_python;
  });
  if (needs_python && !call.lease.emplace().is_granted) return kBusy;
  return std::nullopt;
}

// It asks for every kernel, so that in the background they are compiled side by side.
std::optional<Reason> Gate::load_all(const Answer& answer, Compile compile) {
  std::optional<Reason> refusal;
  for (const auto& step : answer.plan->steps) {
    const auto* launch = std::get_if<Launch>(&step);
    if (!launch || launch->kernel->is_loaded) continue;
    launch->kernel->missed_bytes += answer.bytes_moved();
    if (const auto reason = load(*launch->kernel, compile)) refusal = reason;
  }
  return refusal;
}

std::optional<Reason> Gate::load(Kernel& kernel, Compile compile) {
  {
    const std::lock_guard lock(tables_mutex);
    const auto& last = kernel.refusal;
    if (last && last->compile == compile && last->loads == loads &&
        std::chrono::steady_clock::now() < last->until) {
      return last->reason;
    }
  }
  auto job = [this, &kernel, compile] {
    const Bypass loading_copies_too;
    Refusal refusal{.compile = compile, .loads = loads};
    if (load_in_python(kernel, refusal)) return;
    if (compile == Compile::kAuto && refusal.reason == kCompiling) has_patience = false;
    const std::lock_guard lock(tables_mutex);
    kernel.refusal = refusal;
  };
  if (!run_in_python(job, kPatienceForALoad)) return kBusy;
  const std::lock_guard lock(tables_mutex);
  return kernel.is_loaded ? std::nullopt : std::optional(kernel.refusal->reason);
}

Counter* Gate::counter(const std::string& op, const std::string& label) {
  auto& [key, counter] = *counters_by_label_.try_emplace({op, label}).first;
  return counter ? counter : counter = &counters.emplace_back(0, &key).first;
}

void Gate::forget_plans() {
  cache.clear();
  classes.clear();
  admission.clear();
  pace.clear();
  const std::lock_guard lock(tables_mutex);
  waiting_calls_.clear();
}

}  // namespace tritonops
