// A matrix that multiplies the vectors of all the chains at once.
#pragma once

#include <algorithm>
#include <type_traits>

#include "lanes.h"

class Matrix {
 public:
  Matrix() = default;

  // `entry(row, column)` gives the values. They are kept in bands of rows, each in the order in which it is read.
  template <class Entry, class = std::enable_if_t<!std::is_pointer_v<Entry>>>
  Matrix(size_t rows, size_t columns, Entry entry) : rows_(rows), columns_(columns) {
    const size_t bands = std::max<size_t>((rows + kTallestBand - 1) / kTallestBand, 1);
    height_ = std::max((rows + bands - 1) / bands, kLowestBand);
    values_.resize(bands * height_ * columns);
    for (size_t row = 0; row < rows; ++row) {
      float* first = values_.data() + row / height_ * height_ * columns + row % height_;
      for (size_t column = 0; column < columns; ++column) first[column * height_] = entry(row, column);
    }
  }

  Matrix(size_t rows, size_t columns, const float* values)
      : Matrix(rows, columns, [=](size_t row, size_t column) { return values[row * columns + column]; }) {}

  static Matrix transpose_of(size_t rows, size_t columns, const float* values) {
    return Matrix(columns, rows, [=](size_t row, size_t column) { return values[column * columns + row]; });
  }

  size_t rows() const { return rows_; }

  // out = this * in
  __attribute__((noinline)) void multiply(const Floats* in, Floats* out) const {
    multiply_in_bands<kTallestBand>(in, out);
  }

 private:
  // A band's sums stay in registers, of which AVX2 has 16. Eight of them keep two multipliers busy.
  static constexpr size_t kTallestBand = 12 / kParts, kLowestBand = 8 / kParts;

  template <size_t height>
  void multiply_in_bands(const Floats* in, Floats* out) const {
    if constexpr (height > kLowestBand) {
      if (height_ < height) return multiply_in_bands<height - 1>(in, out);
    }
    const float* value = values_.data();
    for (size_t first = 0; first < rows_; first += height) {
      Floats sums[height];
      for (size_t column = 0; column < columns_; ++column, value += height) {
#pragma GCC unroll 16
        for (size_t row = 0; row < height; ++row) sums[row] += value[row] * in[column];
      }
      const size_t left = rows_ - first;
#pragma GCC unroll 16
      for (size_t row = 0; row < height; ++row) {
        if (row < left) out[first + row] = sums[row];
      }
    }
  }

  size_t rows_ = 0, columns_ = 0, height_ = kLowestBand;
  std::vector<float> values_;
};
