#include "classes.hpp"

#include <c10/util/hash.h>

namespace tritonops {
namespace {

// Beyond this all is forgotten. The trees of a large model take a few hundredths of it.
constexpr size_t kMostBytes = 1 << 25;

// A call runs down each trunk in turn, so they are few. The newest gives way to a further one.
constexpr size_t kMostTrunks = 4;

// A key with 0 for each integer, 2 for each size from 2, and for each stride from 2 its rank.
std::string class_of(Words key) {
  std::string text(bytes_of(key));
  const auto set = [&](size_t at, int64_t word) { std::memcpy(&text[8 * at], &word, 8); };
  for (size_t at = kArguments; at < key.size();) {
    switch (key[at++]) {
      case kInt: set(at++, 0); break;
      case kBool:
      case kScalar:
      case kDouble:
      case kList: at += 1; break;
      case kComplex: at += 2; break;
      case kString: at += 1 + key[at]; break;
      case kTensor: {
        at += kTensorFields;
        const size_t rank = key[at - 1];
        const auto strides = key.slice(at + rank, rank);
        for (size_t dim = 0; dim < rank; ++dim, ++at) {
          int64_t place = kLeastTraced;
          for (const auto other : strides) place += other < strides[dim];
          if (key[at] >= kLeastTraced) set(at, kLeastTraced);
          if (strides[dim] >= kLeastTraced) set(at + rank, place);
        }
        at += rank;
      }
    }
  }
  return text;
}

bool is_same_step(const Instruction& a, const Instruction& b) {
  return a.operation == b.operation && a.is_guard == b.is_guard && a.left == b.left &&
         a.right == b.right && (a.is_guard || a.value == b.value);
}

}  // namespace

SharedAnswer ShapeClasses::find(Words key, Branch& missing) const {
  const auto name = class_of(key);
  const std::lock_guard lock(tables_mutex);
  const auto tree = trees_.find(name);
  missing = {c10::get_hash(name), 0, version_};
  if (tree == trees_.end()) return nullptr;
  missing.plans = tree->second.plans;
  for (const auto& trunk : tree->second.trunks) {
    if (auto answer = follow(trunk.get(), key, missing.hash)) return answer;
  }
  return nullptr;
}

SharedAnswer ShapeClasses::follow(const Path* path, Words key, size_t& exit) {
  static int64_t registers[kLongestCode];
  size_t done = 0;
  const auto miss = [&](int64_t result) -> SharedAnswer {
    exit = c10::get_hash(exit, path, done, result);
    return nullptr;
  };
  for (auto step = path->code.begin(); step != path->code.end();) {
    const auto [operation, is_guard, left, right, value] = *step++;
    int64_t result = value;
    if (operation == Operation::kInput) {
      result = key[left];
    } else if (operation != Operation::kConstant) {
      if (!apply(operation, registers[left], registers[right], result)) return miss(0);
    }
    registers[done++] = result;
    if (is_guard && result != value) {
      const auto branch = path->branches.find({done, result});
      if (branch == path->branches.end()) return miss(result);
      path = branch->second.get();
      step = path->code.begin();
    }
  }
  auto answer = std::make_shared<Answer>(path->pattern);
  for (auto& number : answer->numbers) number = registers[number];
  return answer;
}

void ShapeClasses::insert(Words key, const Code& code, Answer pattern) {
  if (code.size() > kLongestCode || key.size() > kLongestCode) return;
  const std::lock_guard lock(tables_mutex);
  if (bytes_ > kMostBytes) trees_.clear(), bytes_ = 0;
  Tree& tree = trees_[class_of(key)];
  ++tree.plans, ++version_;
  size_t done = 0;
  std::unique_ptr<Path>* path = nullptr;
  for (auto& trunk : tree.trunks) {
    if ((path = place_of(code, &trunk, done))) break;
  }
  if (!path) {
    if (tree.trunks.size() == kMostTrunks) tree.trunks.pop_back();
    path = &tree.trunks.emplace_back(), done = 0;
  }
  if (*path) return;  // another thread was first
  bytes_ += sizeof(Instruction) * (code.size() - done + pattern.numbers.size() + key.size());
  *path = std::make_unique<Path>(Path{Code(code.begin() + done, code.end()), std::move(pattern)});
}

std::unique_ptr<ShapeClasses::Path>* ShapeClasses::place_of(const Code& code,
                                                            std::unique_ptr<Path>* path,
                                                            size_t& done) {
  done = 0;
  for (size_t start = 0; *path; ++done) {
    const Code& known = (*path)->code;
    const bool is_ours_over = done == code.size(), is_theirs_over = done - start == known.size();
    if (is_ours_over || is_theirs_over) return is_ours_over && is_theirs_over ? path : nullptr;
    if (!is_same_step(code[done], known[done - start])) return nullptr;
    if (code[done].value != known[done - start].value) {
      start = done + 1;
      path = &(*path)->branches[{start, code[done].value}];
    }
  }
  return path;
}

void ShapeClasses::clear() {
  const std::lock_guard lock(tables_mutex);
  trees_.clear(), bytes_ = 0;
}

}  // namespace tritonops
