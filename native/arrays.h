// The arrays of one call from XLA, taken in order. Each is checked for the type and size that will be read.
#pragma once

#include <stdexcept>
#include <type_traits>

#include "lanes.h"
#include "xla/ffi/api/c_api.h"

class Arrays {
 public:
  Arrays(void** buffers, int64_t count) : next_(buffers), end_(buffers + count) {}

  bool empty() const { return next_ == end_; }

  // The length of one axis of the next array.
  size_t length(int axis = 0) const {
    if (axis >= peek().rank) throw std::invalid_argument("an array has too few axes");
    return peek().dims[axis];
  }

  template <class Value = float>
  Value* take(size_t size) {
    constexpr auto type = std::is_same_v<Value, float>     ? XLA_FFI_DataType_F32
                          : std::is_same_v<Value, int32_t> ? XLA_FFI_DataType_S32
                                                           : XLA_FFI_DataType_U32;
    const XLA_FFI_Buffer& buffer = peek();
    size_t found = 1;
    for (int axis = 0; axis < buffer.rank; ++axis) found *= buffer.dims[axis];
    if (buffer.dtype != type || found != size) throw std::invalid_argument("an array has the wrong type or size");
    ++next_;
    return static_cast<Value*>(buffer.data);
  }

  // Whole numbers that will index an array of this length.
  const int32_t* places(size_t size, size_t length) {
    const int32_t* values = take<int32_t>(size);
    for (size_t i = 0; i < size; ++i) {
      if (values[i] < 0 || size_t(values[i]) >= length) throw std::invalid_argument("an index is out of range");
    }
    return values;
  }

  float number() { return *take(1); }

  size_t count() {
    const int32_t value = *take<int32_t>(1);
    if (value < 0) throw std::invalid_argument("a count is negative");
    return value;
  }

 private:
  const XLA_FFI_Buffer& peek() const {
    if (empty()) throw std::invalid_argument("there are too few arrays");
    return *static_cast<XLA_FFI_Buffer*>(*next_);
  }

  void **next_, **end_;
};
