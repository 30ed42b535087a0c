// The most recently used values, by key, for any thread.
#pragma once

#include <pthread.h>

#include <list>
#include <mutex>
#include <unordered_map>

#include "key.hpp"

namespace tritonops {

// Never held while Python runs.
inline std::mutex tables_mutex;

// A child would find it held by a thread that it does not have.
inline const int kIsFreedAtFork = pthread_atfork(
    [] { tables_mutex.lock(); }, [] { tables_mutex.unlock(); }, [] { tables_mutex.unlock(); });

template <class Value>
class Cache {
 public:
  explicit Cache(size_t capacity) : capacity_(capacity) {}

  // An empty value if there is none.
  Value find(Words key) {
    const std::lock_guard lock(tables_mutex);
    const auto found = index_.find(bytes_of(key));
    if (found == index_.end()) return {};
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->value;
  }

  void put(Words key, Value value) {
    const std::lock_guard lock(tables_mutex);
    if (index_.contains(bytes_of(key))) return;
    entries_.push_front({std::string(bytes_of(key)), std::move(value)});
    index_.emplace(entries_.front().key, entries_.begin());
    bytes_ += entries_.front().key.size();
    while (entries_.size() > capacity_ || bytes_ > kMostBytes) {
      bytes_ -= entries_.back().key.size();
      index_.erase(entries_.back().key);
      entries_.pop_back();
    }
  }

  size_t size() {
    const std::lock_guard lock(tables_mutex);
    return entries_.size();
  }

  void clear() {
    const std::lock_guard lock(tables_mutex);
    index_.clear();
    entries_.clear();
    bytes_ = 0;
  }

 private:
  struct Entry {
    std::string key;
    Value value;
  };

  static constexpr size_t kMostBytes = 1 << 24;  // of the keys, which for chains are long
  const size_t capacity_;
  size_t bytes_ = 0;
  std::list<Entry> entries_;  // the newest first
  std::unordered_map<std::string_view, typename std::list<Entry>::iterator> index_;
};

}  // namespace tritonops
