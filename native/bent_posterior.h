// BentPosterior of rrjax/matched/priors/bent.py, whose `native` lists the arrays in the order of the members
// here, with the prior of partial_factor.py. The gradient is worked out by hand.
#pragma once

#include "likelihood.h"

// arcsinh(gain sinh(value)) and its slope, and how they change with the value and the log of the gain.
struct Bend {
  Bend(Floats value, Floats gain, float straight_from) {
    const Floats inner = min(abs(value), straight_from);
    const Floats rise = expm1(inner), sinh = (rise + rise / (1 + rise)) / 2, cosh = 1 + rise - sinh;
    const Floats stretched = gain * sinh, root = sqrt(1 + stretched * stretched), inverse = 1 / root;
    result = with_sign_of(value, log1p(stretched + stretched * stretched / (1 + root)) + (abs(value) - inner));
    slope = gain * cosh * inverse;
    result_by_log_gain = with_sign_of(value, stretched * inverse);
    log_slope_by_log_gain = inverse * inverse;
    log_slope_by_value = with_sign_of(value, (1 - gain * gain) * log_slope_by_log_gain * sinh / cosh);
  }
  Bend() = default;

  Floats result, slope, result_by_log_gain, log_slope_by_value, log_slope_by_log_gain;
};

class BentPosterior {
 public:
  explicit BentPosterior(Arrays& in)
      : exposures_(in.count()), themes_(in.count()), factors_(in.count()), confounders_(in.count()),
        shared_(themes_ + factors_), heavy_(exposures_ + themes_), size_(exposures_ + shared_ + confounders_),
        max_kappa_(in.number()), kappa_shift_(in.number()), least_kappa_(in.number()), bound_(in.number()),
        straight_from_(in.number()), confounder_sd_(in.number()), hyper_sd_(in.number()),
        used_{true, factors_ > 0, themes_ > 0, max_kappa_ > 0},
        hypers_(std::count(used_, used_ + kNames, true)),
        scales_(in.take(3 * 3)), hyper_centre_(in.take(hypers_)), centre_(in.take(size_)), data_sd_(in.take(size_)),
        shear_(in.take(exposures_)), mixer_(size_, size_, in.take(size_ * size_)), directions_(in.take(exposures_ * shared_)),
        to_effects_(exposures_, shared_, directions_),
        from_effects_(Matrix::transpose_of(exposures_, shared_, directions_)),
        likelihood_(in, exposures_ + confounders_), free_(size_), gain_(size_), latent_(size_), slope_(size_),
        coefficients_(exposures_ + confounders_), by_shared_part_(exposures_), bends_(heavy_), undone_(heavy_) {}

  size_t dimension() const { return hypers_ + size_; }
  size_t quantities() const { return coefficients_.size() + themes_ + hypers_; }

  void observe(const Floats* position, Floats* out) {
    locate(position);
    out = std::copy(coefficients_.begin(), coefficients_.end(), out);
    out = std::copy_n(latent_.begin() + exposures_, themes_, out);
    for (int name = 0; name < kNames; ++name) {
      const Floats at_two = bound_ * Bend(2 * kappa(), value_[name] / (bound_ * kappa()), straight_from_).result;
      if (used_[name]) *out++ = name == kSigma || name == kOmega ? at_two / 2 : value_[name];
    }
  }

  Floats log_density(const Floats* position) {
    locate(position);
    undo_effects();
    Floats density = -float(heavy_) * log(kappa());
    for (const Floats& hyper : hyper_) density -= hyper * hyper / 2;
    for (size_t i = 0; i < heavy_; ++i) {
      const Floats normal = undone_[i].result / kappa();
      density += log(bends_[i].slope * undone_[i].slope) - normal * normal / 2;
    }
    for (size_t i = heavy_; i < size_; ++i) {
      const Floats sd = prior_sd(i), normal = latent_[i] / sd;
      density += log(gain_[i] / sd) - normal * normal / 2;
    }
    return density + likelihood_.value(coefficients_.data());
  }

  static constexpr int kForces = 1;

  HOT void force(int, const Floats* position, Floats, Floats* out) {
    locate(position);
    undo_effects();
    // The likelihood's slopes, in the order of the latent vector.
    likelihood_.score(coefficients_.data(), slope_.data());
    std::copy_backward(slope_.begin() + exposures_, slope_.end() - shared_, slope_.end());

    Floats by_log[kNames] = {};  // the slope by the log of each scale, and of kappa
    const Floats per_kappa = 1 / kappa();
    // Returns the slope by the effect, and leaves that by its coordinate.
    const auto pull_back = [&](size_t i) {
      const Bend &bend = bends_[i], &undone = undone_[i];
      const Floats normal = undone.result * per_kappa, by_undone = -normal * per_kappa;
      const Floats by_effect = slope_[i] + (by_undone * undone.slope + undone.log_slope_by_value) * (1 / bound_);
      const Floats by_undoing_gain = by_undone * undone.result_by_log_gain + undone.log_slope_by_log_gain;
      const Floats by_bent = by_effect * data_sd_[i] * per_kappa;
      const Floats by_angle = by_bent * bend.slope + bend.log_slope_by_value;
      const Floats by_gain = by_bent * bend.result_by_log_gain + bend.log_slope_by_log_gain;
      slope_[i] = by_angle * kappa();
      by_log[name_of(i)] += by_gain * (1 - gain_[i] * gain_[i]) - by_undoing_gain;
      by_log[kKappa] += normal * normal - 1 + by_undoing_gain - by_bent * bend.result + slope_[i] * free_[i];
      return by_effect;
    };
    for (size_t i = 0; i < exposures_; ++i) {
      const Floats by_coefficient = slope_[i];
      by_shared_part_[i] = by_coefficient - shear_[i] * pull_back(i);
    }
    from_effects_.multiply(by_shared_part_.data(), slope_.data() + exposures_);
    for (size_t i = exposures_; i < heavy_; ++i) pull_back(i);
    for (size_t i = heavy_; i < size_; ++i) {
      const Floats sd = prior_sd(i), pull = latent_[i] / (sd * sd), by_latent = slope_[i] - pull;
      slope_[i] = by_latent * data_sd_[i] * gain_[i];
      if (i < exposures_ + shared_) {
        by_log[kTau] += (by_latent * latent_[i] + 1) * (1 - gain_[i] * gain_[i]) + pull * latent_[i] - 1;
      }
    }
    for (int name = 0; name < kNames; ++name) {
      if (used_[name]) *out++ = hyper_sd_ * (by_log[name] * rise_[name] / value_[name] - hyper_[name]);
    }
    mixer_.multiply(slope_.data(), out);  // it is symmetric
  }

  Floats slide(Floats* position, Floats distance) {
    position[0] += distance;
    return Floats{};
  }

 private:
  enum Name { kSigma, kTau, kOmega, kKappa, kNames };

  Floats kappa() const { return value_[kKappa]; }
  Name name_of(size_t i) const { return i < exposures_ ? kSigma : i < exposures_ + themes_ ? kOmega : kTau; }
  Floats prior_sd(size_t i) const { return i < exposures_ + shared_ ? value_[name_of(i)] : Floats(confounder_sd_); }

  HOT void locate(const Floats* position) {
    for (int name = 0, row = 0; name < kNames; row += used_[name++]) {
      hyper_[name] = used_[name] ? hyper_centre_[row] + hyper_sd_ * position[row] : Floats{};
    }
    for (int name = 0; name < kKappa; ++name) {
      const float floor = scales_[3 * name], median = scales_[3 * name + 1], spread = scales_[3 * name + 2];
      const Floats above_floor = median * exp(spread * hyper_[name]);
      value_[name] = floor + above_floor, rise_[name] = spread * above_floor;
    }
    const Floats share = 1 / (1 + exp(-kappa_shift_ - hyper_[kKappa]));
    value_[kKappa] = least_kappa_ + max_kappa_ * share, rise_[kKappa] = max_kappa_ * share * (1 - share);

    mixer_.multiply(position + hypers_, free_.data());
    for (size_t i = 0; i < size_; ++i) {
      const Floats sd = prior_sd(i);
      free_[i] += centre_[i];
      gain_[i] = sd / sqrt(sd * sd + data_sd_[i] * data_sd_[i]);
      latent_[i] = data_sd_[i] * gain_[i] * free_[i];
    }
    const Floats per_kappa = 1 / kappa();
    for (size_t i = 0; i < heavy_; ++i) {
      bends_[i] = Bend(kappa() * free_[i], gain_[i], straight_from_);
      latent_[i] = data_sd_[i] * bends_[i].result * per_kappa;
    }
    to_effects_.multiply(latent_.data() + exposures_, coefficients_.data());
    for (size_t i = 0; i < exposures_; ++i) {
      latent_[i] -= shear_[i] * coefficients_[i];
      coefficients_[i] += latent_[i];
    }
    std::copy(latent_.end() - confounders_, latent_.end(), coefficients_.begin() + exposures_);
  }

  // Each heavy-tailed effect, mapped back to kappa times the standard normal variable that it is made from.
  HOT void undo_effects() {
    const Floats gains[2] = {bound_ * kappa() / value_[kSigma], bound_ * kappa() / value_[kOmega]};
    for (size_t i = 0; i < heavy_; ++i) {
      undone_[i] = Bend(latent_[i] * (1 / bound_), gains[i >= exposures_], straight_from_);
    }
  }

  const size_t exposures_, themes_, factors_, confounders_, shared_, heavy_, size_;
  const float max_kappa_, kappa_shift_, least_kappa_, bound_, straight_from_, confounder_sd_, hyper_sd_;
  const bool used_[kNames];
  const size_t hypers_;
  const float *scales_, *hyper_centre_, *centre_, *data_sd_, *shear_;
  const Matrix mixer_;
  const float* directions_;
  const Matrix to_effects_, from_effects_;
  Likelihood likelihood_;
  // Of the last position that was located: each hyperparameter, what it gives, and how fast that rises with it.
  Floats hyper_[kNames] = {}, value_[kNames] = {}, rise_[kNames] = {};
  Rows free_, gain_, latent_, slope_, coefficients_, by_shared_part_;
  std::vector<Bend> bends_, undone_;
};
