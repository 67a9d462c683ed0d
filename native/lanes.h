// Vectors whose lanes are chains, and the functions that the sampler needs of them.
//
// The 16 lanes are held in as many of the compiler's generic vectors as the processor needs: one with AVX-512,
// two with AVX2, and four with SSE or NEON. Working on several at once also hides each one's latency.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <vector>

#define INLINE inline __attribute__((always_inline))
#define HOT __attribute__((flatten))  // everything that it calls is inlined
#define FOR_PARTS _Pragma("GCC unroll 4") for (int k = 0; k < kParts; ++k)

#if defined(__AVX512F__)
constexpr int kParts = 1;
#elif defined(__AVX2__)
constexpr int kParts = 2;
#else
constexpr int kParts = 4;
#endif
constexpr int kLanes = 16, kPartLanes = kLanes / kParts;
constexpr float kLog2 = 0.69314718f, kPi = 3.14159265f;
using std::size_t;

template <class Value>
struct Lanes {
  typedef Value Part __attribute__((vector_size(4 * kPartLanes)));
  Part part[kParts];

  INLINE Lanes(Value value = 0) { FOR_PARTS part[k] = value - Part{}; }
  // Left to itself, GCC copies in halves of a register, and the next whole load of them stalls.
  INLINE Lanes(const Lanes& other) { *this = other; }
  INLINE Lanes& operator=(const Lanes& other) {
    FOR_PARTS part[k] = other.part[k];
    return *this;
  }
  // The same bits, as another type.
  template <class Other>
  INLINE explicit Lanes(const Lanes<Other>& other) { FOR_PARTS part[k] = Part(other.part[k]); }
  Value operator[](int lane) const { return part[lane / kPartLanes][lane % kPartLanes]; }

#define OPERATOR(op)                                                                                         \
  INLINE Lanes& operator op##=(const Lanes& other) {                                                         \
    FOR_PARTS part[k] op##= other.part[k];                                                                   \
    return *this;                                                                                            \
  }                                                                                                          \
  INLINE friend Lanes operator op(Lanes a, const Lanes& b) { return a op##= b; }
  OPERATOR(+) OPERATOR(-) OPERATOR(*) OPERATOR(/) OPERATOR(&) OPERATOR(|) OPERATOR(^) OPERATOR(<<) OPERATOR(>>)
#undef OPERATOR
};

using Floats = Lanes<float>;
using Ints = Lanes<int32_t>;  // also masks, whose lanes are -1 where true
using Bits = Lanes<uint32_t>;
using Rows = std::vector<Floats>;  // a row for each coordinate

// A function that makes each part of its result from the same part of its arguments.
#define BY_PARTS(Result, expression)           \
  {                                            \
    Result result;                             \
    FOR_PARTS result.part[k] = (expression);   \
    return result;                             \
  }

INLINE Floats operator-(Floats a) BY_PARTS(Floats, -a.part[k])
INLINE Ints operator<(Floats a, Floats b) BY_PARTS(Ints, a.part[k] < b.part[k])
INLINE Ints operator<=(Floats a, Floats b) BY_PARTS(Ints, a.part[k] <= b.part[k])
INLINE Floats where(Ints mask, Floats a, Floats b) BY_PARTS(Floats, mask.part[k] < 0 ? a.part[k] : b.part[k])
INLINE Floats to_floats(Ints a) BY_PARTS(Floats, __builtin_convertvector(a.part[k], Floats::Part))
INLINE Ints to_ints(Floats a) BY_PARTS(Ints, __builtin_convertvector(a.part[k], Ints::Part))

// Where the first argument is NaN, so is the result. GCC does not find AVX2's own instructions for this.
#if defined(__AVX2__) && !defined(__AVX512F__)
INLINE Floats min(Floats a, Floats b) BY_PARTS(Floats, __builtin_ia32_minps256(b.part[k], a.part[k]))
INLINE Floats max(Floats a, Floats b) BY_PARTS(Floats, __builtin_ia32_maxps256(b.part[k], a.part[k]))
#else
INLINE Floats min(Floats a, Floats b) BY_PARTS(Floats, b.part[k] < a.part[k] ? b.part[k] : a.part[k])
INLINE Floats max(Floats a, Floats b) BY_PARTS(Floats, b.part[k] > a.part[k] ? b.part[k] : a.part[k])
#endif
INLINE Floats clip(Floats x, float low, float high) { return min(max(x, low), high); }
INLINE Floats abs(Floats x) { return Floats(Bits(x) & 0x7fffffff); }
INLINE Floats with_sign_of(Floats sign, Floats size) { return Floats(Bits(size) ^ (Bits(sign) & 0x80000000)); }

INLINE Floats::Part sqrt_of_part(Floats::Part x) {
  for (int lane = 0; lane < kPartLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
}
INLINE Floats sqrt(Floats x) BY_PARTS(Floats, sqrt_of_part(x.part[k]))

template <class Value>
INLINE Lanes<Value> load(const Value* from) {
  Lanes<Value> values;
  FOR_PARTS std::memcpy(&values.part[k], from + k * kPartLanes, sizeof values.part[k]);
  return values;
}

template <class Value>
INLINE void store(Value* to, Lanes<Value> values) {
  FOR_PARTS std::memcpy(to + k * kPartLanes, &values.part[k], sizeof values.part[k]);
}

INLINE bool any(Ints mask) {
  Ints::Part together{};
  FOR_PARTS together |= mask.part[k];
  uint64_t words[kPartLanes / 2], found = 0;
  std::memcpy(words, &together, sizeof words);
  for (const uint64_t word : words) found |= word;
  return found;
}

INLINE float sum(Floats x) {
  Floats::Part together{};
  FOR_PARTS together += x.part[k];
  float total = 0;
  for (int lane = 0; lane < kPartLanes; ++lane) total += together[lane];
  return total;
}

// 2^n times a Taylor series in what is left. Degree 6 is right to rounding error, and 4 to 1e-4, which is
// enough for a force. Arguments are held within the range of a float.
template <int degree = 6>
INLINE Floats exp(Floats x) {
  constexpr float kRound = 12582912 + 127;  // adding it leaves n + 127 in the lowest bits
  constexpr float kLog2High = 0.693359375f, kLog2Low = -2.12194440e-4f;  // n times the first is exact
  x = clip(x, -87, 88);
  const Floats shifted = x * (1 / kLog2) + kRound, n = shifted - kRound;
  const Floats rest = degree < 6 ? x - n * kLog2 : x - n * kLog2High - n * kLog2Low;
  constexpr float kInverseFactorials[] = {1, 1, 1.f / 2, 1.f / 6, 1.f / 24, 1.f / 120, 1.f / 720};
  Floats series = Floats(kInverseFactorials[degree]);
  for (int power = degree - 1; power >= 0; --power) series = series * rest + kInverseFactorials[power];
  return series * Floats(Bits(shifted) << 23);
}

// The exponent, and the series for 2 artanh in the mantissa. NaN unless x is positive and finite.
INLINE Floats log(Floats x) {
  constexpr uint32_t kRootHalf = 0x3f3504f3;  // the bits of sqrt(1/2), where mantissas start
  const Ints exponent = Ints(Bits(x) - kRootHalf) >> 23;
  const Floats mantissa = Floats(Bits(x) - (Bits(exponent) << 23));
  const Floats s = (mantissa - 1) / (mantissa + 1), s2 = s * s;
  const Floats series = s * (2 + s2 * (2.f / 3 + s2 * (2.f / 5 + s2 * (2.f / 7))));
  return where(0 < x, series + to_floats(exponent) * kLog2 + 0 * x, __builtin_nanf(""));
}

INLINE Floats log1p(Floats x) {
  const Floats rounded = 1 + x;
  return log(rounded) + (x - (rounded - 1)) / rounded;
}

INLINE Floats expm1(Floats x) {
  const Floats series = x * (1 + x * (1.f / 2 + x * (1.f / 6 + x * (1.f / 24 + x * (1.f / 120)))));
  return where(abs(x) < 0.125f, series, exp(x) - 1);
}

struct Turn {
  Floats cosine, sine;
};

// By Taylor series, for angles up to pi / 2.
INLINE Turn turn(Floats angle) {
  Floats cosine = Floats(1), sine = Floats(1);
  const Floats square = angle * angle;
  for (int n = 12; n > 0; n -= 2) {
    cosine = 1 - cosine * (square * (1.f / (n * (n - 1))));
    sine = 1 - sine * (square * (1.f / (n * (n + 1))));
  }
  return {cosine, sine * angle};
}
