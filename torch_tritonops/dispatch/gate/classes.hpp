// Answers for classes of shapes, so that a new shape needs no Python.
//
// The planner is deterministic, so its traces for one class agree until a guard comes out
// otherwise. They make a tree, and a call runs down one path of it.
//
// An operation that overflows a word is a guard too, on the values of its operands. No other trace
// has a guard in that place, so such a trace starts a trunk of its own beside theirs.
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
    std::vector<std::unique_ptr<Path>> trunks;
    size_t plans = 0;
  };

  // Runs a trunk's code on a key. If that leaves the tree, the place is mixed into `exit`.
  static SharedAnswer follow(const Path* trunk, Words key, size_t& exit);

  // Where the part of a trace from `done` on belongs, or null if it is no trace of this trunk.
  static std::unique_ptr<Path>* place_of(const Code& code, std::unique_ptr<Path>* trunk,
                                         size_t& done);

  std::unordered_map<std::string, Tree> trees_;
  size_t bytes_ = 0;
  std::atomic<size_t> version_ = 0;
};

}  // namespace tritonops
