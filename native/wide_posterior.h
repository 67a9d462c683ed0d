// WideLassoPosterior of rrjax/matched/priors/wide.py, whose `native` lists the arrays in the order of the members
// here. The gradient is worked out by hand.
#pragma once

#include "likelihood.h"
#include "priors.h"

class WideLassoPosterior {
 public:
  explicit WideLassoPosterior(Arrays& in)
      : exposures_(in.count()), themes_(in.count()), confounders_(in.count()),
        shrunk_(exposures_ + themes_), size_(shrunk_ + confounders_), prior_(in), confounder_sd_(in.number()),
        typical_(in.take(2)), units_(in.take(2 + size_)), origin_(in.take(exposures_ + confounders_)),
        to_effects_(exposures_, themes_, in.take(exposures_ * themes_)), likelihood_(in, size_), latent_(size_) {}

  size_t dimension() const { return 2 + size_; }
  size_t quantities() const { return dimension(); }

  void observe(const Floats* position, Floats* out) {
    locate(position);
    to_effects_.multiply(latent_.data() + exposures_, out);
    for (size_t i = 0; i < exposures_; ++i) *out++ += origin_[i] + latent_[i];
    out = std::copy(latent_.begin() + shrunk_, latent_.end(), out);
    out = std::copy_n(latent_.begin() + exposures_, themes_, out);
    out[0] = sigma_, out[1] = exp(hyper_[1]);
  }

  Floats log_density(const Floats* position) {
    locate(position);
    Floats unused[2], density = prior_.log_hyperprior(hyper_, unused);
    for (size_t i = 0; i < size_; ++i) {
      const Floats v = units_[2 + i] * position[2 + i];
      density -= v * v / 2;
      if (i < exposures_) density += log(1 + abs(v)) - abs(v);
    }
    return density + likelihood_.value(latent_.data());
  }

  static constexpr int kForces = 1;

  HOT void force(int, const Floats* position, Floats, Floats* out) {
    locate(position);
    Floats *slope = out + 2, by_hyper[2], by_log_scale, by_log_sigma;
    likelihood_.score(latent_.data(), slope);
    for (size_t i = 0; i < exposures_; ++i) {
      const Floats v = units_[2 + i] * position[2 + i], stretch = 1 + abs(v);
      by_log_scale += slope[i] * latent_[i];
      slope[i] = units_[2 + i] * (slope[i] * scale_ * stretch - v - v / stretch);
    }
    for (size_t i = exposures_; i < size_; ++i) {
      if (i < shrunk_) by_log_sigma += slope[i] * latent_[i];
      slope[i] = units_[2 + i] * (slope[i] * prior_sd(i) - units_[2 + i] * position[2 + i]);
    }
    prior_.log_hyperprior(hyper_, by_hyper);
    out[0] = units_[0] * (by_hyper[0] + by_log_scale + by_log_sigma);
    out[1] = units_[1] * (by_hyper[1] - by_log_scale);
  }

  Floats slide(Floats* position, Floats distance) {
    position[0] += distance;
    return Floats{};
  }

 private:
  Floats prior_sd(size_t i) const { return i < shrunk_ ? sigma_ : Floats(confounder_sd_); }

  void locate(const Floats* position) {
    for (size_t i = 0; i < 2; ++i) hyper_[i] = typical_[i] + units_[i] * position[i];
    const Floats scale = scale_ = exp(hyper_[0] - hyper_[1]);
    sigma_ = exp(hyper_[0]);
    for (size_t i = 0; i < exposures_; ++i) {
      const Floats v = units_[2 + i] * position[2 + i];
      latent_[i] = scale * v * (1 + abs(v) / 2);
    }
    for (size_t i = exposures_; i < size_; ++i) latent_[i] = prior_sd(i) * (units_[2 + i] * position[2 + i]);
  }

  const size_t exposures_, themes_, confounders_, shrunk_, size_;
  const Lasso prior_;
  const float confounder_sd_;
  const float *typical_, *units_, *origin_;
  const Matrix to_effects_;
  Likelihood likelihood_;
  // Of the last position that was located. `scale_` is the departures'.
  Floats hyper_[2], sigma_, scale_;
  Rows latent_;
};
