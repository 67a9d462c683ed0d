// StandardPosterior of rrjax/matched/priors/standard.py, whose `native` lists the arrays in the order of the
// members here. The gradient is worked out by hand.
#pragma once

#include "likelihood.h"
#include "priors.h"

template <class Prior>
class StandardPosterior {
 public:
  explicit StandardPosterior(Arrays& in)
      : exposures_(in.count()), themes_(in.count()), confounders_(in.count()), observed_(in.count()),
        size_(exposures_ + themes_ + confounders_),
        // The basis makes a normal prior diagonal, so only the confounders' effects are then needed.
        skipped_(Prior::kIsNormal ? exposures_ + themes_ : 0),
        prior_(in), confounder_sd_(in.number()), pivot_(in.number()),
        hyper_mean_(in.take(kHypers)), hyper_root_(in.take(kHypers * kHypers)),
        mean_(in.take(size_)), share_(in.take(size_)), mode_(in.take(size_)), sharpness_(in.take(exposures_)),
        basis_(in.take(size_ * size_)), observed_at_mode_(in.take(observed_)),
        to_observed_(observed_, size_, in.take(observed_ * size_)),
        to_latent_(size_ - skipped_, size_, basis_ + skipped_ * size_),
        from_latent_(Matrix::transpose_of(size_ - skipped_, size_, basis_ + skipped_ * size_)),
        likelihood_(in, size_), y_(size_), sd_(size_), latent_(size_), by_y_(size_) {}

  size_t dimension() const { return kHypers + size_; }
  size_t quantities() const { return observed_ + kHypers; }

  void observe(const Floats* position, Floats* out) {
    locate(position);
    to_observed_.multiply(y_.data(), out);
    for (size_t i = 0; i < observed_; ++i) out[i] += observed_at_mode_[i];
    for (size_t i = 0; i < kHypers; ++i) out[observed_ + i] = exp(hyper_[i]);
  }

  Floats log_density(const Floats* position) {
    locate(position);
    Floats unused[kHypers] = {}, density = explicit_prior(Floats(1), unused);
    for (size_t i = 0; i < size_; ++i) density += log(sd_[i]);
    if constexpr (Prior::kIsNormal) {
      Floats squares{};
      for (size_t i = 0; i < size_; ++i) squares += share_[i] * (mean_[i] + y_[i]) * (mean_[i] + y_[i]);
      density -= ratio_ * squares / 2 + float(skipped_) * log_scale_;
    }
    return density + likelihood_.value(y_.data());
  }

  static constexpr int kForces = Prior::kIsNormal ? 1 : 3;

  void force(int which, const Floats* position, Floats step, Floats* out) {
    const float weight = which == kForces / 2 ? kForces : 0;  // of the likelihood itself
    locate(position);
    Floats by_hyper[kHypers] = {}, by_log_scale = Floats(-float(skipped_));
    Floats* by_y = out + kHypers;
    explicit_prior(step, by_hyper);
    if (weight != 0) likelihood_.score(y_.data(), by_y);
    if (skipped_ < size_) from_latent_.multiply(latent_.data() + skipped_, by_y_.data());
    for (size_t i = 0; i < size_; ++i) {
      const Floats sd = sd_[i], whole = mean_[i] + y_[i], from_prior = share_[i] * ratio_;
      Floats slope = by_y_[i];
      if (weight != 0) slope += weight * by_y[i];
      if constexpr (Prior::kIsNormal) {
        slope -= from_prior * whole, by_log_scale += from_prior * whole * whole;
      } else {
        slope += (1 - weight) * (share_[i] * whole - y_[i]);
      }
      // The log of sd rises with the log scale at the rate from_prior * sd^2.
      by_log_scale += from_prior * sd * sd * (1 + slope * (whole + mean_[i] * sd * sd));
      by_y[i] = slope * sd;
    }
    for (size_t column = 0; column < kHypers; ++column) {
      out[column] = Floats{};
      for (size_t i = 0; i < kHypers; ++i) {
        out[column] += hyper_root_[i * kHypers + column] * (by_hyper[i] + Prior::kLogSdSlope[i] * by_log_scale);
      }
    }
  }

  // Moves `position` in place, and returns the log Jacobian.
  Floats slide(Floats* position, Floats distance) {
    locate(position);
    const Floats old_log_scale = log_scale_;
    std::swap(y_, latent_);
    Floats log_jacobian{};
    for (size_t i = 0; i < size_; ++i) log_jacobian += log(sd_[i]);
    position[0] += distance;
    locate(position);
    const Floats log_stretch = log_scale_ - old_log_scale, stretch = exp(log_stretch);
    for (size_t i = 0; i < size_; ++i) {
      const Floats y = i < confounders_ ? latent_[i] : (mean_[i] + latent_[i]) * stretch - mean_[i];
      position[kHypers + i] += (y - y_[i]) / sd_[i];
      log_jacobian -= log(sd_[i]);
    }
    return log_jacobian + float(size_ - confounders_) * log_stretch;
  }

 private:
  static constexpr size_t kHypers = Prior::kHypers;

  void locate(const Floats* position) {
    log_scale_ = Floats(Prior::kLogSd - pivot_);
    for (size_t i = 0; i < kHypers; ++i) {
      hyper_[i] = Floats(hyper_mean_[i]);
      for (size_t column = 0; column < kHypers; ++column) {
        hyper_[i] += hyper_root_[i * kHypers + column] * position[column];
      }
      log_scale_ += Prior::kLogSdSlope[i] * hyper_[i];
    }
    const Floats ratio = ratio_ = exp(-2 * log_scale_);
    for (size_t i = 0; i < size_; ++i) {
      const Floats extra = share_[i] * (ratio - 1), sd = sd_[i] = 1 / sqrt(1 + extra);
      y_[i] = sd * (position[kHypers + i] - mean_[i] * extra * sd);
    }
  }

  // The part of the log prior that needs the latent vector, which is left holding its slopes.
  Floats explicit_prior(Floats step, Floats* by_hyper) {
    Floats* latent = latent_.data();
    to_latent_.multiply(y_.data(), latent + skipped_);
    for (size_t i = skipped_; i < size_; ++i) latent[i] += mode_[i];
    Floats density = prior_.log_hyperprior(hyper_, by_hyper);
    if constexpr (!Prior::kIsNormal) {
      density += prior_.log_density(latent, exposures_, themes_, sharpness_, step, hyper_, by_hyper);
    }
    for (size_t i = exposures_ + themes_; i < size_; ++i) {
      const Floats slope = -latent[i] / (confounder_sd_ * confounder_sd_);
      density += slope * latent[i] / 2, latent[i] = slope;
    }
    return density;
  }

  const size_t exposures_, themes_, confounders_, observed_, size_, skipped_;
  const Prior prior_;
  const float confounder_sd_, pivot_;
  const float *hyper_mean_, *hyper_root_, *mean_, *share_, *mode_, *sharpness_, *basis_, *observed_at_mode_;
  const Matrix to_observed_, to_latent_, from_latent_;
  Likelihood likelihood_;
  // Of the last position that was located.
  Floats hyper_[kHypers] = {}, log_scale_{}, ratio_{};
  Rows y_, sd_, latent_, by_y_;
};
