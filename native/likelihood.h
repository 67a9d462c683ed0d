// The likelihood that `native_form` of rrjax/matched/priors/native.py lists, after a posterior's own arrays.
#pragma once

#include <optional>

#include "matched_sets.h"
#include "risk_sets.h"

// Quadratic of rrjax/matched/likelihood/many_points.py.
class Quadratic {
 public:
  Quadratic(Arrays& in, size_t terms)
      : is_close(in.count()), middle_(in.take(terms)), slope_(in.take(terms)),
        curvature_(terms, terms, in.take(terms * terms)), moves_(terms) {}

  void score(const Floats* coefficients, Floats* out) {
    for (size_t i = 0; i < moves_.size(); ++i) moves_[i] = coefficients[i] - middle_[i];
    curvature_.multiply(moves_.data(), out);
    for (size_t i = 0; i < moves_.size(); ++i) out[i] = slope_[i] - out[i];
  }

  const bool is_close;

 private:
  const float *middle_, *slope_;
  const Matrix curvature_;
  Rows moves_;
};

class Likelihood {
 public:
  Likelihood(Arrays& in, size_t terms) {
    const bool has_quadratic = in.count(), is_cohort = in.count();
    if (has_quadratic) quadratic_.emplace(in, terms);
    if (is_cohort) {
      cohort_.emplace(in, terms);
    } else {
      sets_.emplace(in, terms);
    }
  }

  Floats value(const Floats* coefficients) { return sets_ ? sets_->value(coefficients) : cohort_->value(coefficients); }

  // What steers a trajectory. It need not be exact.
  void score(const Floats* coefficients, Floats* out) {
    if (quadratic_ && quadratic_->is_close) return quadratic_->score(coefficients, out);
    return sets_ ? sets_->score(coefficients, out) : cohort_->score(coefficients, out);
  }

 private:
  std::optional<Quadratic> quadratic_;
  std::optional<MatchedSets> sets_;
  std::optional<RiskSets> cohort_;
};
