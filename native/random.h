// A stream of random numbers for each chain: xoshiro128++ (Blackman and Vigna), seeded from a JAX key.
#pragma once

#include "lanes.h"

class Random {
 public:
  Random(const uint32_t* key, uint64_t round) {
    uint64_t counter = (uint64_t{key[0]} << 32 | key[1]) + round;
    uint32_t words[4][kLanes];
    for (int lane = 0; lane < kLanes; ++lane) {
      for (auto& word : words) word[lane] = uint32_t(split_mix(counter += 0x9e3779b97f4a7c15));
    }
    for (int word = 0; word < 4; ++word) state_[word] = load(words[word]);
  }

  // Strictly inside (-1, 1), and symmetric about zero.
  Floats uniform() { return (to_floats(Ints(next() >> 9)) + 0.5f) * 0x1p-22f - 1; }

  // Strictly inside (0, 1).
  Floats chance() { return (1 + uniform()) / 2; }

  // Standard normals, two at a time by Box and Muller's method.
  void fill_with_normals(Rows& rows) {
    for (size_t row = 0; row < rows.size(); row += 2) {
      const Floats radius = sqrt(-2 * log(chance()));
      const Turn half = turn(kPi / 2 * uniform());
      rows[row] = radius * 2 * half.sine * half.cosine;
      if (row + 1 < rows.size()) rows[row + 1] = radius * (1 - 2 * half.sine * half.sine);
    }
  }

 private:
  static uint64_t split_mix(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
  }

  static Bits rotated(Bits x, int by) { return x << by | x >> (32 - by); }

  Bits next() {
    auto& [a, b, c, d] = state_;
    const Bits result = rotated(a + d, 7) + a, shifted = b << 9;
    c ^= a, d ^= b, b ^= c, a ^= d;
    c ^= shifted, d = rotated(d, 11);
    return result;
  }

  Bits state_[4] = {};
};
