// The paper's priors, as in rrjax/matched/priors. The hyperparameters are the logs of the scales.
//
// Each gives a log density and adds its derivatives to the `slope` arguments.
#pragma once

#include <cmath>

#include "arrays.h"

// The density of the log of a gamma variable, where that log is `power` times the hyperparameter.
struct LogGamma {
  explicit LogGamma(Arrays& arrays) : shape(arrays.number()), log_mode(std::log(shape / arrays.number())) {}

  Floats operator()(float power, Floats hyper, Floats& slope) const {
    const Floats from_mode = power * hyper - log_mode, rise = expm1(from_mode);
    slope -= shape * power * rise;
    return shape * (from_mode - rise);
  }

  float shape, log_mode;
};

struct Ridge {
  static constexpr size_t kHypers = 1;
  static constexpr bool kIsNormal = true;
  // The departures' log standard deviation is this constant plus these multiples of the hyperparameters.
  static constexpr float kLogSd = 0, kLogSdSlope[kHypers] = {1};

  explicit Ridge(Arrays& arrays) : precision(arrays) {}

  Floats log_hyperprior(const Floats* hyper, Floats* slope) const { return precision(-2, hyper[0], slope[0]); }

  LogGamma precision;
};

struct Lasso {
  static constexpr size_t kHypers = 2;
  static constexpr bool kIsNormal = false;
  static constexpr float kLogSd = kLog2 / 2, kLogSdSlope[kHypers] = {1, -1};

  explicit Lasso(Arrays& arrays) : precision(arrays), theta_squared(arrays) {}

  Floats log_hyperprior(const Floats* hyper, Floats* slope) const {
    return precision(-2, hyper[0], slope[0]) + theta_squared(2, hyper[1], slope[1]);
  }

  // Replaces each effect by its slope, in which a departure's kink is rounded over `step / sharpness`.
  Floats log_density(Floats* effects, size_t departures, size_t themes, const float* sharpness, Floats step,
                     const Floats* hyper, Floats* slope) const {
    const Floats log_rate = hyper[1] - hyper[0], rate = exp(log_rate), precision = exp(-2 * hyper[0]);
    const Floats per_step = 1 / step;
    Floats distance{}, squares{};
    for (size_t i = 0; i < departures; ++i) {
      distance += abs(effects[i]);
      effects[i] = -rate * clip(effects[i] * sharpness[i] * per_step, -1, 1);
    }
    for (size_t i = departures; i < departures + themes; ++i) {
      squares += precision * effects[i] * effects[i];
      effects[i] *= -precision;
    }
    const Floats by_log_rate = float(departures) - rate * distance;
    slope[0] += squares - float(themes) - by_log_rate, slope[1] += by_log_rate;
    return float(departures) * log_rate - rate * distance - squares / 2 - float(themes) * hyper[0];
  }

  LogGamma precision, theta_squared;
};
