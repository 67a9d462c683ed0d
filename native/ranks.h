// Ranks from a fine histogram, as in rrjax/sampling/diagnostics.py.
#pragma once

#include <algorithm>
#include <cmath>

#include "lanes.h"

class Histogram {
 public:
  static constexpr int kBins = 1024;
  static constexpr size_t kFew = 32;  // the draws from which the centre and the spread are taken

  // `size` is a multiple of the lanes, and at least kFew.
  explicit Histogram(size_t size) : bins(size), counted(kBins), size_(size) {}

  // Returns false, and leaves nothing to read, if the values are all equal or one is not finite.
  HOT bool fill(const float* values) {
    float few[kFew];
    for (size_t i = 0; i < kFew; ++i) few[i] = values[i * (size_ - 1) / (kFew - 1)];
    Floats lows = few[0], highs = lows, poison{};
    for (size_t i = 0; i < size_; i += kLanes) {
      const Floats x = load(values + i);
      lows = min(lows, x), highs = max(highs, x), poison += 0 * x;
    }
    float low = few[0], high = few[0];
    for (int lane = 0; lane < kLanes; ++lane) low = std::min(low, lows[lane]), high = std::max(high, highs[lane]);
    if (sum(poison) != 0 || low == high) return false;

    std::sort(few, few + kFew);
    const float centre = few[kFew / 2], spread = few[kFew * 5 / 8] - few[kFew * 3 / 8];
    const float per_spread = 1 / (spread > 0 ? spread : high - low);
    // The bins widen in proportion to the distance from the centre. The bits of a float are nearly its logarithm.
    const auto place = [=](Floats x) {
      return with_sign_of(x - centre, to_floats(Ints(1 + abs((x - centre) * per_spread)) - Ints(Floats(1))));
    };
    const Floats first = place(Floats(low)), per_bin = (kBins - 1) / (place(Floats(high)) - first);
    for (size_t i = 0; i < size_; i += kLanes) {
      const Floats at = (place(load(values + i)) - first) * per_bin;
      store(&bins[i], to_ints(where(0 < at, min(at, kBins - 1), 0)));
    }
    count();
    if (crowded(values)) by_sorting(values);
    int32_t so_far = 0;
    for (int32_t& count : counted) count = so_far += count;
    return true;
  }

  // As NumPy gives it. Only the draws in its bin are sorted.
  float quantile(const float* values, double chance) {
    const double place = std::clamp(chance, 0.0, 1.0) * (size_ - 1);
    const int32_t lower = place, upper = std::ceil(place);
    const int32_t first = std::upper_bound(counted.begin(), counted.end(), lower) - counted.begin();
    const int32_t last = std::upper_bound(counted.begin(), counted.end(), upper) - counted.begin();
    near_.clear();
    for (size_t start = 0; start < size_; start += kLanes) {
      const Floats some = to_floats(load(&bins[start]));
      const Ints wanted = (first <= some) & (some <= last);
      if (!any(wanted)) continue;
      for (int lane = 0; lane < kLanes; ++lane) {
        if (wanted[lane]) near_.push_back(values[start + lane]);
      }
    }
    std::sort(near_.begin(), near_.end());
    const int32_t before = first ? counted[first - 1] : 0;
    const double low = near_.at(lower - before), high = near_.at(upper - before);
    return low + (place - lower) * (high - low);
  }

  std::vector<int32_t> bins;     // each draw's
  std::vector<int32_t> counted;  // the draws in each bin or a lower one

 private:
  void count() {
    std::fill(counted.begin(), counted.end(), 0);
    for (const int32_t bin : bins) ++counted[bin];
  }

  // Whether draws that differ have piled up in one bin.
  bool crowded(const float* values) const {
    int32_t most = 0;
    for (const int32_t count : counted) most = std::max(most, count);
    if (most <= 0.02 * size_) return false;
    const int fullest = std::find(counted.begin(), counted.end(), most) - counted.begin();
    const float one = values[std::find(bins.begin(), bins.end(), fullest) - bins.begin()];
    for (size_t i = 0; i < size_; ++i) {
      if (bins[i] == fullest && values[i] != one) return true;
    }
    return false;
  }

  void by_sorting(const float* values) {
    near_.assign(values, values + size_);
    std::sort(near_.begin(), near_.end());
    for (size_t i = 0; i < size_; ++i) {
      bins[i] = (std::lower_bound(near_.begin(), near_.end(), values[i]) - near_.begin()) * kBins / size_;
    }
    count();
  }

  size_t size_;
  std::vector<float> near_;
};

// The normal quantile of every average rank among `size` draws, indexed by twice the rank less one.
inline const std::vector<float>& normal_scores(size_t size) {
  thread_local std::vector<float> scores;
  if (scores.size() == 2 * size + 1) return scores;
  scores.assign(2 * size + 1, 0);
  double z = 0;
  for (size_t above = 1; above < size; ++above) {
    const double tail = 0.5 - above / (2 * size + 0.5);
    // Newton's method, from the last score.
    for (double step = 1; std::abs(step) > 1e-4; z += step) {
      step = (std::erfc(z / std::sqrt(2)) / 2 - tail) * std::sqrt(2 * kPi) * std::exp(z * z / 2);
    }
    scores[size + above] = z, scores[size - above] = -z;
  }
  return scores;
}
