// The conditional likelihood of pairs and of 1:M sets, as in rrjax/matched/likelihood.
#pragma once

#include "arrays.h"
#include "matrix.h"

class Likelihood {
 public:
  // Takes every remaining array: for each group x (controls, sets, terms), its offsets, and its weights.
  Likelihood(Arrays& arrays, size_t terms) {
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
        if (rows.size() > first) sets_.push_back({rows.size() - first, weight[set]});
      }
    }
    x_ = Matrix(rows.size(), terms, [&](size_t row, size_t term) { return rows[row][term]; });
    transpose_ = Matrix(terms, rows.size(), [&](size_t term, size_t row) { return rows[row][term]; });
    by_row_.resize(rows.size());
    only_pairs_ = sets_.size() == rows.size();
  }

  Floats value(const Floats* coefficients) {
    x_.multiply(coefficients, by_row_.data());
    // One logarithm serves a run of sets, and the runs are added with Kahan's correction.
    Floats total{}, lost{}, run{}, product = all(1);
    float bound = 1;
    const auto end_run = [&] {
      const Floats part = run - log(product) - lost, next = total + part;
      lost = next - total - part, total = next;
      run = Floats{}, product = all(1), bound = 1;
    };
    size_t row = 0;
    for (const Set& set : sets_) {
      const Odds odds = set.controls == 1 ? odds_of_pair(row) : odds_of_set<6>(row, set.controls);
      row += set.controls;
      if (set.weight == 1) {
        run -= odds.log_largest, product *= odds.total;
      } else {
        run -= set.weight * (odds.log_largest + log(odds.total));
      }
      if ((bound *= set.controls + 1) > kLongestRun) end_run();
    }
    end_run();
    return total;
  }

  void score(const Floats* coefficients, Floats* out) {
    Floats* residual = by_row_.data();
    x_.multiply(coefficients, residual);
    if (only_pairs_) {
      for (size_t row = 0; row < sets_.size(); ++row) {
        residual[row] = sets_[row].weight / (1 + exp<4>(residual[row] + offset_[row]));
      }
    } else {
      size_t row = 0;
      for (const Set& set : sets_) {
        const Floats share = set.weight / odds_of_set<4>(row, set.controls).total;
        for (const size_t end = row + set.controls; row < end; ++row) residual[row] *= share;
      }
    }
    transpose_.multiply(residual, out);
  }

 private:
  static constexpr float kAbsent = 1e30f;  // the offset of a row that is only padding
  static constexpr float kLongestRun = 1e15f;

  struct Set {
    size_t controls;
    float weight;
  };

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

  std::vector<Set> sets_;
  std::vector<float> offset_;
  Matrix x_, transpose_;
  Rows by_row_;
  bool only_pairs_;
};
