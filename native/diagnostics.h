// Effective sample sizes, R-hats and summaries, as in rrjax/sampling/diagnostics.py and summaries.py.
#pragma once

#include <array>

#include "arrays.h"
#include "ranks.h"

// One number for each draw of each half chain. Each half is followed by zeros, for lagged products to run into.
class Series {
 public:
  Series(size_t length, size_t chains) : length_(length), chains_(chains), half_(length * chains), values_(4 * half_) {}

  // `at(i)` gives the lanes that start at draw i. They are kept less their half chain's mean.
  template <class At>
  HOT Series& fill(At at) {
    double sum_of_means = 0, squared_means = 0;
    Floats squares{};
    for (size_t start = 0; start < 2 * half_; start += half_) {
      float* half = values_.data() + 2 * start;
      Floats total;
      for (size_t i = 0; i < half_; i += kLanes) {
        const Floats value = at(start + i);
        store(half + i, value), total += value;
      }
      // With fewer chains than lanes, a chain has several.
      float means[kLanes] = {};
      for (size_t lane = 0; lane < kLanes; ++lane) means[lane % chains_] += total[lane] / length_;
      for (size_t i = 0; i < chains_; ++i) sum_of_means += means[i], squared_means += double(means[i]) * means[i];
      for (size_t lane = chains_; lane < kLanes; ++lane) means[lane] = means[lane - chains_];
      const Floats mean = load(means);
      for (size_t i = 0; i < half_; i += kLanes) {
        const Floats centred = load(half + i) - mean;
        store(half + i, centred), squares += centred * centred;
      }
    }
    const double halves = 2 * chains_, variance = sum(squares) / (2 * half_);
    within_ = variance * length_ / (length_ - 1);
    pooled_ = variance + (squared_means - sum_of_means * sum_of_means / halves) / (halves - 1);
    if (pooled_ < 1e-9) pooled_ = NAN;  // a constant
    return *this;
  }

  float rhat() const { return std::sqrt(pooled_ / within_); }

  float effective_size() const {
    double time = -1, last_pair = INFINITY;
    for (size_t lag = 0; last_pair > 0; lag += 4) {
      const auto found = correlations(lag);
      for (size_t i = 0; i < 4 && last_pair > 0; i += 2) {
        const double even = lag + i ? found[i] : 1;
        last_pair = lag + i + 4 < length_ ? std::min(even + found[i + 1], last_pair) : 0;
        time += last_pair > 0 ? 2 * last_pair : std::max(even, 0.0);
      }
    }
    return pooled_ > 0 ? 2 * half_ / std::max(time, 1 / std::log10(2 * half_)) : NAN;
  }

 private:
  // At four lags, which keeps the multipliers busy.
  std::array<double, 4> correlations(size_t first_lag) const {
    Floats products[4] = {};
    for (const float* half : {values_.data(), values_.data() + 2 * half_}) {
      const float* later = half + first_lag * chains_;
      for (size_t i = 0; i < half_; i += kLanes) {
        for (size_t lag = 0; lag < 4; ++lag) products[lag] += load(half + i) * load(later + i + lag * chains_);
      }
    }
    std::array<double, 4> found;
    for (size_t lag = 0; lag < 4; ++lag) found[lag] = 1 - (within_ - sum(products[lag]) / (2 * half_)) / pooled_;
    return found;
  }

  size_t length_, chains_, half_;
  std::vector<float> values_;
  double within_ = 0, pooled_ = 0;
};

// From draws (quantity, 2, draw, chain) and the tails' probability, to each quantity's ess and rhat.
inline void diagnose(Arrays in, Arrays out) {
  const size_t quantities = in.length(0), length = in.length(2), chains = in.length(3), size = 2 * length * chains;
  if (length < 8 || !chains || kLanes % chains || size % (2 * kLanes)) throw std::invalid_argument("too few draws");
  const float *draws = in.take(quantities * size), tail = in.number();
  float *ess = out.take(quantities), *rhat = out.take(quantities);

  const std::vector<float>& by_rank = normal_scores(size);
  std::vector<float> by_bin(Histogram::kBins), scores(size), folded(size);
  Histogram histogram(size);
  Series series(length, chains);
  const auto fill_with_scores = [&]() -> Series& {
    for (int bin = 0, before = 0; bin < Histogram::kBins; before = histogram.counted[bin++]) {
      by_bin[bin] = by_rank[before + histogram.counted[bin]];
    }
    for (size_t i = 0; i < size; ++i) scores[i] = by_bin[histogram.bins[i]];
    return series.fill([&](size_t i) { return load(&scores[i]); });
  };

  for (size_t quantity = 0; quantity < quantities; ++quantity, draws += size) {
    ess[quantity] = rhat[quantity] = NAN;
    if (!histogram.fill(draws)) continue;
    rhat[quantity] = fill_with_scores().rhat();
    ess[quantity] = series.effective_size();
    for (const float chance : {tail, 1 - tail}) {
      const float cut = histogram.quantile(draws, chance);
      series.fill([&](size_t i) { return where(load(draws + i) <= cut, 1, 0); });
      ess[quantity] = std::fmin(ess[quantity], series.effective_size());
    }

    const float median = histogram.quantile(draws, 0.5);
    for (size_t i = 0; i < size; ++i) folded[i] = std::abs(draws[i] - median);
    if (histogram.fill(folded.data())) rhat[quantity] = std::fmax(rhat[quantity], fill_with_scores().rhat());
  }
}

// From draws (quantity, draw) and the quantiles' levels, to the fields of rrjax.sampling.summaries.Summaries.
inline void summarise(Arrays in, Arrays out) {
  const size_t quantities = in.length(0), size = in.length(1);
  if (size < Histogram::kFew || size % kLanes) throw std::invalid_argument("too few draws");
  const float* draws = in.take(quantities * size);
  const size_t count = in.length(0);
  const float* levels = in.take(count);
  float *mean = out.take(quantities), *sd = out.take(quantities), *positive = out.take(quantities);
  float* quantiles = out.take(count * quantities);

  Histogram histogram(size);
  for (size_t quantity = 0; quantity < quantities; ++quantity, draws += size) {
    // Short runs are added in single precision, and the runs in double.
    const auto total = [&](auto term) {
      double whole = 0;
      for (size_t start = 0; start < size; start += 1024) {
        Floats run{};
        for (size_t i = start; i < std::min(start + 1024, size); i += kLanes) run += term(load(draws + i));
        whole += sum(run);
      }
      return whole;
    };
    const float centre = mean[quantity] = draws[0] + total([&](Floats x) { return x - draws[0]; }) / size;
    sd[quantity] = std::sqrt(total([&](Floats x) { return (x - centre) * (x - centre); }) / (size - 1));
    positive[quantity] = total([](Floats x) { return where(0 < x, 1, 0); });
    const bool varies = histogram.fill(draws);
    for (size_t level = 0; level < count; ++level) {
      quantiles[level * quantities + quantity] = varies ? histogram.quantile(draws, levels[level]) : centre;
    }
  }
}
