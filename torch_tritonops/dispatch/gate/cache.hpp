// The most recently used values, by key, for any thread.
#pragma once

#include <pthread.h>

#include <list>
#include <mutex>
#include <unordered_map>

#include "key.hpp"

namespace tritonops {

template <class Value>
class Cache {
 public:
  explicit Cache(size_t capacity) : capacity_(capacity) {
    // A child would find the mutex held by a thread that it does not have.
    pthread_atfork([] { mutex_.lock(); }, [] { mutex_.unlock(); }, [] { mutex_.unlock(); });
  }

  std::optional<Value> find(Words key) {
    const std::lock_guard lock(mutex_);
    const auto found = index_.find(bytes_of(key));
    if (found == index_.end()) return std::nullopt;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->value;
  }

  void put(Words key, Value value) {
    const std::lock_guard lock(mutex_);
    if (const auto found = index_.find(bytes_of(key)); found != index_.end()) {
      found->second->value = std::move(value);
      return;
    }
    entries_.push_front({std::string(bytes_of(key)), std::move(value)});
    index_.emplace(entries_.front().key, entries_.begin());
    if (entries_.size() > capacity_) {
      index_.erase(entries_.back().key);
      entries_.pop_back();
    }
  }

  size_t size() {
    const std::lock_guard lock(mutex_);
    return entries_.size();
  }

  void clear() {
    const std::lock_guard lock(mutex_);
    index_.clear();
    entries_.clear();
  }

 private:
  struct Entry {
    std::string key;
    Value value;
  };

  static inline std::mutex mutex_;  // never held while Python runs
  const size_t capacity_;
  std::list<Entry> entries_;  // the newest first
  std::unordered_map<std::string_view, typename std::list<Entry>::iterator> index_;
};

}  // namespace tritonops
