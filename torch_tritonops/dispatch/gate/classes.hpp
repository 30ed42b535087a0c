// Answers for classes of shapes, so that a new shape needs no Python.
//
// The planner is deterministic, so its traces for one class agree until a guard comes out
// otherwise. They make a tree, and a call runs down one path of it.
#pragma once

#include <map>

#include "cache.hpp"
#include "executor.hpp"
#include "expression.hpp"

namespace tritonops {

// Where a call left the tree.
struct Branch {
  size_t hash;
  size_t plans;    // that its class has had so far
  size_t version;  // of the trees
};

class ShapeClasses {
 public:
  // The answer for this very key. If there is none, `missing` says where.
  SharedAnswer find(Words key, Branch& missing) const;

  // `pattern` has registers for its numbers.
  void insert(Words key, const Code& code, Answer pattern);

  void clear();

  bool is_still_missing(Branch branch) const { return branch.version == version_; }

 private:
  struct Path {
    Code code;
    Answer pattern;
    // By the number of instructions up to and with a guard, and that guard's other result.
    std::map<std::pair<size_t, int64_t>, std::unique_ptr<Path>> branches{};
  };

  struct Tree {
    std::unique_ptr<Path> trunk;
    size_t plans = 0;
  };

  std::unordered_map<std::string, Tree> trees_;
  size_t bytes_ = 0;
  std::atomic<size_t> version_ = 0;
};

}  // namespace tritonops
