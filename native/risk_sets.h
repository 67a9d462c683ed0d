// Cox's partial likelihood, as in rrjax/matched/likelihood/risk_sets.py. running_sums.py explains the cells.
#pragma once

#include <algorithm>

#include "arrays.h"
#include "matrix.h"

class RiskSets {
 public:
  // Takes the arrays that `_risk_sets` of rrjax/matched/priors/native.py lists.
  RiskSets(Arrays& in, size_t terms) {
    const size_t rows = in.count(), cells = in.count(), events = in.count(), parts = in.count();
    const float* x = in.take(rows * terms);
    x_ = Matrix(rows, terms, x), transpose_ = Matrix::transpose_of(rows, terms, x);
    offset_ = in.take(rows), row_weight_ = in.take(rows);

    const int32_t* joins = in.places(parts * rows, cells);
    for (size_t i = 0; i < parts * rows; ++i) {
      if (row_weight_[i % rows] > 0) joins_.push_back({i % rows, size_t(joins[i])});
    }
    first_ = in.take<int32_t>(cells), event_of_cell_ = in.places(cells, events);

    const int32_t *row = in.places(events, rows), *tie = in.places(events, events);
    const float *weight = in.take(events), *gone = in.take(events);
    for (size_t i = 0; i < events; ++i) {
      if (weight[i] > 0) events_.push_back({i, size_t(row[i]), size_t(tie[i]), weight[i], gone[i]});
    }
    by_row_.resize(rows), on_joining_.resize(joins_.size());
    for (Rows* each : {&largest_, &decay_, &share_, &by_cell_}) each->resize(cells);
    for (Rows* each : {&log_largest_, &own_, &totals_, &by_tie_, &hazards_}) each->resize(events);
  }

  __attribute__((noinline)) HOT Floats value(const Floats* coefficients) {
    sum_risks(coefficients);
    Floats total{}, lost{};  // Kahan's correction
    for (const Event& event : events_) {
      const Floats log_own = by_row_[event.row] - log_largest_[event.place];
      const Floats part = row_weight_[event.row] * log_own - event.weight * log(totals_[event.place]) - lost;
      const Floats next = total + part;
      lost = next - total - part, total = next;
    }
    return total;
  }

  __attribute__((noinline)) HOT void score(const Floats* coefficients, Floats* out) {
    sum_risks(coefficients);
    Rows& residual = by_row_;
    fill(residual, 0), fill(by_tie_, 0);
    for (const Event& event : events_) {
      hazards_[event.place] = event.weight / totals_[event.place];
      by_tie_[event.tie] += event.gone * hazards_[event.place];
    }
    Floats later{};
    for (size_t cell = by_cell_.size(); cell-- > 0;) {
      by_cell_[cell] = later + share_[cell] * hazards_[event_of_cell_[cell]];
      later = decay_[cell] * by_cell_[cell];
    }
    for (size_t i = 0; i < joins_.size(); ++i) residual[joins_[i].row] -= on_joining_[i] * by_cell_[joins_[i].cell];
    for (const Event& event : events_) {
      residual[event.row] += row_weight_[event.row] + own_[event.place] * by_tie_[event.tie];
    }
    transpose_.multiply(residual.data(), out);
  }

 private:
  static constexpr float kNobody = -1e30f;  // the log of the largest risk in a cell that is empty

  struct Join {
    size_t row, cell;
  };

  struct Event {
    size_t place, row, tie;
    float weight, gone;
  };

  static void fill(Rows& rows, float value) { std::fill(rows.begin(), rows.end(), Floats(value)); }

  // Leaves the linear predictors in `by_row_`, and each risk set's weighted risk, over its largest, in `totals_`.
  void sum_risks(const Floats* coefficients) {
    x_.multiply(coefficients, by_row_.data());
    for (size_t row = 0; row < by_row_.size(); ++row) by_row_[row] += offset_[row];
    find_largest();

    fill(by_cell_, 0), fill(totals_, 0), fill(by_tie_, 0);
    for (size_t i = 0; i < joins_.size(); ++i) {
      const auto [row, cell] = joins_[i];
      by_cell_[cell] += on_joining_[i] = row_weight_[row] * exp(by_row_[row] - largest_[cell]);
    }
    Floats running{};
    for (size_t cell = 0; cell < by_cell_.size(); ++cell) {
      running = decay_[cell] * running + by_cell_[cell];
      share_[cell] = exp(largest_[cell] - log_largest_[event_of_cell_[cell]]);
      totals_[event_of_cell_[cell]] += share_[cell] * running;
    }
    for (const Event& event : events_) {
      own_[event.place] = row_weight_[event.row] * exp(by_row_[event.row] - log_largest_[event.place]);
      by_tie_[event.tie] += own_[event.place];
    }
    for (const Event& event : events_) totals_[event.place] -= event.gone * by_tie_[event.tie];
  }

  void find_largest() {
    fill(largest_, kNobody), fill(log_largest_, kNobody);
    for (const auto [row, cell] : joins_) largest_[cell] = max(by_row_[row], largest_[cell]);
    for (size_t cell = 0; cell < largest_.size(); ++cell) {
      if (cell > 0 && !first_[cell]) {
        largest_[cell] = max(largest_[cell], largest_[cell - 1]);
        decay_[cell] = exp(largest_[cell - 1] - largest_[cell]);
      }
      Floats& of_event = log_largest_[event_of_cell_[cell]];
      of_event = max(largest_[cell], of_event);
    }
  }

  Matrix x_, transpose_;
  const float *offset_, *row_weight_;
  const int32_t *first_, *event_of_cell_;
  std::vector<Join> joins_;    // of the rows that are present
  std::vector<Event> events_;  // those that count
  Rows by_row_, on_joining_;
  Rows largest_, decay_, share_, by_cell_;  // `decay_` stays 0 where a chain begins
  Rows log_largest_, own_, totals_, by_tie_, hazards_;  // `hazards_` stays 0 for an event that does not count
};
