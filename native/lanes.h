// Vectors whose lanes are chains, and the functions that the sampler needs of them.
//
// These are the compiler's generic vectors, so the one source serves AVX-512, AVX2, SSE and NEON.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif

using Floats = float __attribute__((vector_size(4 * kLanes)));
using Ints = int32_t __attribute__((vector_size(4 * kLanes)));
using Bits = uint32_t __attribute__((vector_size(4 * kLanes)));
using Rows = std::vector<Floats>;  // a row for each coordinate, and a lane for each chain
using std::size_t;

constexpr float kLog2 = 0.69314718f, kPi = 3.14159265f;

inline Floats all(float value) { return value - Floats{}; }
inline Floats load(const float* from) {
  Floats values;
  std::memcpy(&values, from, sizeof values);
  return values;
}
inline void store(float* to, Floats values) { std::memcpy(to, &values, sizeof values); }
inline Floats to_floats(Ints values) { return __builtin_convertvector(values, Floats); }

// Where the first argument is NaN, so is the result.
inline Floats min(Floats a, Floats b) { return b < a ? b : a; }
inline Floats max(Floats a, Floats b) { return b > a ? b : a; }
inline Floats clip(Floats x, float low, float high) { return min(max(x, all(low)), all(high)); }
inline Floats abs(Floats x) { return Floats(Bits(x) & 0x7fffffff); }
inline Floats with_sign_of(Floats sign, Floats size) { return Floats(Bits(size) ^ (Bits(sign) & 0x80000000)); }

inline Floats sqrt(Floats x) {
  for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
}

inline bool any(Ints mask) {
  uint64_t words[kLanes / 2], found = 0;
  std::memcpy(words, &mask, sizeof words);
  for (const uint64_t word : words) found |= word;
  return found;
}

inline float sum(Floats x) {
  float total = 0;
  for (int lane = 0; lane < kLanes; ++lane) total += x[lane];
  return total;
}

// 2^n times a Taylor series in what is left. Degree 6 is right to rounding error, and 4 to 1e-4, which is
// enough for a force. Arguments are held within the range of a float.
template <int degree = 6>
inline Floats exp(Floats x) {
  constexpr float kRound = 12582912 + 127;  // adding it leaves n + 127 in the lowest bits
  constexpr float kLog2High = 0.693359375f, kLog2Low = -2.12194440e-4f;  // n times the first is exact
  x = clip(x, -87, 88);
  const Floats shifted = x * (1 / kLog2) + kRound, n = shifted - kRound;
  const Floats rest = degree < 6 ? x - n * kLog2 : x - n * kLog2High - n * kLog2Low;
  constexpr float kInverseFactorials[] = {1, 1, 1.f / 2, 1.f / 6, 1.f / 24, 1.f / 120, 1.f / 720};
  Floats series = all(kInverseFactorials[degree]);
  for (int power = degree - 1; power >= 0; --power) series = series * rest + kInverseFactorials[power];
  return series * Floats(Bits(shifted) << 23);
}

// The exponent, and the series for 2 artanh in the mantissa. NaN unless x is positive and finite.
inline Floats log(Floats x) {
  constexpr uint32_t kRootHalf = 0x3f3504f3;  // the bits of sqrt(1/2), where mantissas start
  const Ints exponent = Ints(Bits(x) - kRootHalf) >> 23;
  const Floats mantissa = Floats(Bits(x) - (Bits(exponent) << 23));
  const Floats s = (mantissa - 1) / (mantissa + 1), s2 = s * s;
  const Floats series = s * (2 + s2 * (2.f / 3 + s2 * (2.f / 5 + s2 * (2.f / 7))));
  return x > 0 ? series + to_floats(exponent) * kLog2 + 0 * x : all(__builtin_nanf(""));
}

inline Floats log1p(Floats x) {
  const Floats rounded = 1 + x;
  return log(rounded) + (x - (rounded - 1)) / rounded;
}

inline Floats expm1(Floats x) {
  const Floats series = x * (1 + x * (1.f / 2 + x * (1.f / 6 + x * (1.f / 24 + x * (1.f / 120)))));
  return abs(x) < 0.125f ? series : exp(x) - 1;
}

struct Turn {
  Floats cosine, sine;
};

// By Taylor series, for angles up to pi / 2.
inline Turn turn(Floats angle) {
  Floats cosine = all(1), sine = all(1);
  const Floats square = angle * angle;
  for (int n = 12; n > 0; n -= 2) {
    cosine = 1 - cosine * (square * (1.f / (n * (n - 1))));
    sine = 1 - sine * (square * (1.f / (n * (n + 1))));
  }
  return {cosine, sine * angle};
}
