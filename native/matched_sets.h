// The conditional likelihood of pairs and of 1:M sets, as in rrjax/matched/likelihood.
#pragma once

#include <cmath>

#include "arrays.h"
#include "matrix.h"

class MatchedSets {
 public:
  // Takes every remaining array: for each group x (controls, sets, terms), its offsets, and its weights.
  MatchedSets(Arrays& arrays, size_t terms) {
    std::vector<const float*> rows;
    while (!arrays.empty()) {
      const size_t controls = arrays.length(0), sets = arrays.length(1);
      const float *x = arrays.take(controls * sets * terms), *offset = arrays.take(controls * sets);
      const float* weight = arrays.take(sets);
      for (size_t set = 0; set < sets; ++set) {
        const size_t first = rows.size();
        for (size_t row = set; row < controls * sets; row += sets) {
          if (offset[row] > kAbsent / 2) continue;
          rows.push_back(x + row * terms);
          offset_.push_back(offset[row]);
        }
        if (rows.size() > first) add_set(rows.size() - first, weight[set]);
      }
    }
    x_ = Matrix(rows.size(), terms, [&](size_t row, size_t term) { return rows[row][term]; });
    transpose_ = Matrix(terms, rows.size(), [&](size_t term, size_t row) { return rows[row][term]; });
    by_row_.resize(rows.size());
  }

  HOT Floats value(const Floats* coefficients) {
    x_.multiply(coefficients, by_row_.data());
    // One logarithm serves a run of sets, and the runs are added with Kahan's correction.
    Floats total{}, lost{};
    size_t row = 0;
    for (const Run& run : runs_) {
      Floats log_largest{}, product = Floats(1);
      for (size_t set = 0; set < run.sets; ++set, row += run.controls) {
        const Odds odds = run.controls == 1 ? odds_of_pair(row) : odds_of_set<6>(row, run.controls);
        log_largest += odds.log_largest, product *= odds.total;
      }
      const Floats part = -run.weight * (log_largest + log(product)) - lost, next = total + part;
      lost = next - total - part, total = next;
    }
    return total;
  }

  HOT void score(const Floats* coefficients, Floats* out) {
    Floats* residual = by_row_.data();
    x_.multiply(coefficients, residual);
    size_t row = 0;
    for (const auto [sets, controls, weight] : runs_) {
      const size_t end = row + sets * controls;
      if (controls == 1) {
        for (; row < end; ++row) residual[row] = weight / (1 + exp<4>(residual[row] + offset_[row]));
      }
      while (row < end) {
        const Floats share = weight / odds_of_set<4>(row, controls).total;
        for (size_t i = 0; i < controls; ++i) residual[row++] *= share;
      }
    }
    transpose_.multiply(residual, out);
  }

 private:
  static constexpr float kAbsent = 1e30f;  // the offset of a row that is only padding

  // Sets that follow each other and are alike. They are few enough for their odds to multiply to a float.
  struct Run {
    size_t sets, controls;
    float weight;
  };

  void add_set(size_t controls, float weight) {
    const bool alike = !runs_.empty() && runs_.back().controls == controls && runs_.back().weight == weight;
    if (!alike || (runs_.back().sets + 1) * std::log2(controls + 1.f) > 120) runs_.push_back({0, controls, weight});
    ++runs_.back().sets;
  }

  // All the members' odds over the largest of them, and the log of that largest. The case's odds are 1.
  struct Odds {
    Floats total, log_largest;
  };

  Odds odds_of_pair(size_t row) const {
    const Floats margin = by_row_[row] + offset_[row];
    return {1 + exp(-abs(margin)), max(-margin, Floats{})};
  }

  // Leaves each control's odds in its row.
  template <int degree>
  Odds odds_of_set(size_t first, size_t controls) {
    Floats* row = by_row_.data() + first;
    Floats log_largest{};
    for (size_t i = 0; i < controls; ++i) {
      row[i] = -offset_[first + i] - row[i];
      log_largest = max(row[i], log_largest);
    }
    Floats total = exp<degree>(-log_largest);
    for (size_t i = 0; i < controls; ++i) total += row[i] = exp<degree>(row[i] - log_largest);
    return {total, log_largest};
  }

  std::vector<Run> runs_;
  std::vector<float> offset_;
  Matrix x_, transpose_;
  Rows by_row_;
};
