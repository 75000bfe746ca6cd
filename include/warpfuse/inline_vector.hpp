#pragma once

#include <algorithm>
#include <array>
#include <initializer_list>
#include <string>

#include "warpfuse/error.hpp"

namespace warpfuse {

/// A short sequence that never touches the heap, which keeps a call's host time low.
template <class T, int Capacity>
class InlineVector {
 public:
  using value_type = T;

  // Not defaulted: that would have `= {}` clear all the unused room.
  InlineVector() {}  // NOLINT(modernize-use-equals-default)
  InlineVector(std::initializer_list<T> items) : InlineVector(items.begin(), items.end()) {}
  template <std::input_iterator Iterator>
  InlineVector(Iterator first, Iterator last) {
    for (; first != last; ++first) push_back(*first);
  }
  InlineVector(const InlineVector& other) { *this = other; }
  InlineVector& operator=(const InlineVector& other) {
    if (this != &other) {
      size_ = other.size_;
      std::copy(other.begin(), other.end(), begin());
    }
    return *this;
  }
  ~InlineVector() = default;

  void push_back(const T& item) {
    if (size_ == Capacity) {
      throw ValueError("at most " + std::to_string(Capacity) + " entries fit in this list");
    }
    items_[size_++] = item;
  }

  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  T& operator[](int i) { return items_[i]; }
  const T& operator[](int i) const { return items_[i]; }
  T& back() { return items_[size_ - 1]; }
  T* begin() { return items_.data(); }
  T* end() { return items_.data() + size_; }
  [[nodiscard]] const T* begin() const { return items_.data(); }
  [[nodiscard]] const T* end() const { return items_.data() + size_; }

  friend bool operator==(const InlineVector& a, const InlineVector& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  int size_ = 0;
  std::array<T, Capacity> items_;
};

}  // namespace warpfuse
