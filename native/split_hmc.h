// One round of split HMC, as rrjax/sampling/kernels.py runs it from split_hmc.py and jumps.py.
#pragma once

#include <atomic>
#include <cmath>

#include "arrays.h"
#include "random.h"

// Transitions made and planned in this process, for a progress bar to read.
inline std::atomic<int64_t> transitions[2];

// The arguments of rrjax.sampling.rounds.run_natively that come before the target's, in order.
struct Settings {
  explicit Settings(Arrays& in)
      : key(in.take<uint32_t>(2)), round(in.count()), warmup(in.count()), draws(in.count()), thinning(in.count()), steps(in.count()),
        adapts(in.count()), angle(in.number()), jitter(in.number()), jump_scale(in.number()),
        short_share(in.number()), shortening(in.number()), farthest(in.number()),
        dimension(in.length(0)), position(in.take(dimension * kLanes)), log_density(in.take(kLanes)),
        shift(in.take(dimension)), scale(in.take(dimension)) {}

  const uint32_t* key;
  size_t round, warmup, draws, thinning, steps;
  bool adapts;
  float angle, jitter, jump_scale, short_share, shortening, farthest;
  size_t dimension;
  const float *position, *log_density, *shift, *scale;
};

template <class Target>
class Chains {
 public:
  Chains(Target& target, const Settings& settings)
      : position(settings.dimension), log_density(load(settings.log_density)), target_(target),
        settings_(settings), random_(settings.key, settings.round), proposal_(position), momentum_(position),
        force_(position), rescaled_(position) {
    for (size_t i = 0; i < position.size(); ++i) position[i] = load(settings.position + i * kLanes);
  }

  // Returns 1 in the lanes that moved.
  HOT Floats trajectory() {
    random_.fill_with_normals(momentum_);
    const Floats test = random_.chance();
    Floats step = settings_.angle / settings_.steps * (1 + settings_.jitter * random_.uniform());
    if (settings_.adapts) step /= where(random_.chance() < settings_.short_share, settings_.shortening, 1);
    step /= Target::kForces;
    const auto [cosine, sine] = turn(step / 2);
    const size_t size = position.size();
    Floats *x = proposal_.data(), *p = momentum_.data(), energy{};
    const auto rotate = [x, p, cosine = cosine, sine = sine](size_t i) {
      const Floats old = x[i];
      x[i] = cosine * old + sine * p[i], p[i] = cosine * p[i] - sine * old;
    };

    for (size_t i = 0; i < size; ++i) x[i] = position[i], energy += p[i] * p[i];
    for (size_t done = 0; done < settings_.steps * Target::kForces; ++done) {
      for (size_t i = 0; i < size; ++i) rotate(i);
      target_.force(done % Target::kForces, for_target(proposal_), step, force_.data());
      for (size_t i = 0; i < size; ++i) p[i] += step * (settings_.scale[i] * force_[i] + x[i]), rotate(i);
    }
    for (size_t i = 0; i < size; ++i) energy -= p[i] * p[i];
    return accept_or_stay(test, energy / 2);
  }

  void jump() {
    const float width = settings_.jump_scale;
    const Floats chance = random_.chance(), here = position[0], there = width * log(chance / (1 - chance));
    for_target(position);
    const Floats log_jacobian = target_.slide(rescaled_.data(), settings_.scale[0] * (there - here));
    for (size_t i = 0; i < position.size(); ++i) {
      proposal_[i] = (rescaled_[i] - settings_.shift[i]) / settings_.scale[i];
    }
    const auto log_logistic = [=](Floats x) { return -abs(x) / width - 2 * log1p(exp(-abs(x) / width)); };
    accept_or_stay(random_.chance(), log_jacobian + log_logistic(here) - log_logistic(there));
  }

  void observe(Rows& out) { target_.observe(for_target(position), out.data()); }

  Rows position;
  Floats log_density;

 private:
  const Floats* for_target(const Rows& x) {
    if (!settings_.adapts) return x.data();
    for (size_t i = 0; i < x.size(); ++i) rescaled_[i] = settings_.shift[i] + settings_.scale[i] * x[i];
    return rescaled_.data();
  }

  // `log_ratio` is all of the Metropolis ratio but the target's density. NaN is a refusal.
  Floats accept_or_stay(Floats test, Floats log_ratio) {
    const Floats proposed = target_.log_density(for_target(proposal_));
    const Ints accepted = log(test) < proposed - log_density + log_ratio;
    for (size_t i = 0; i < position.size(); ++i) position[i] = where(accepted, proposal_[i], position[i]);
    log_density = where(accepted, proposed, log_density);
    return where(accepted, 1, 0);
  }

  Target& target_;
  const Settings& settings_;
  Random random_;
  Rows proposal_, momentum_, force_, rescaled_;
};

// The results are the fields of rrjax.sampling.rounds.Round.
template <class Target>
void run_round(Arrays in, Arrays out) {
  const Settings settings(in);
  Target target(in);
  const size_t dimension = target.dimension(), draws = settings.draws;
  if (dimension != settings.dimension) throw std::invalid_argument("the positions do not fit the target");
  float *position = out.take(dimension * kLanes), *log_density = out.take(kLanes);
  float *kept = out.take(target.quantities() * draws * kLanes), *acceptance = out.take(kLanes);
  float *mean = out.take(dimension), *sd = out.take(dimension);

  Chains<Target> chains(target, settings);
  Rows observed(target.quantities()), sums(dimension), squares(dimension);
  Floats moves;
  transitions[1] += (settings.warmup + draws) * settings.thinning;
  for (size_t slot = 0; slot < settings.warmup + draws; ++slot) {
    for (size_t done = 0; done < settings.thinning; ++done) {
      moves += chains.trajectory();
      if (settings.adapts) chains.jump();
    }
    transitions[0] += settings.thinning;
    if (slot < settings.warmup) continue;
    chains.observe(observed);
    for (size_t i = 0; i < observed.size(); ++i) {
      store(kept + (i * draws + slot - settings.warmup) * kLanes, observed[i]);
    }
    for (size_t i = 0; i < dimension; ++i) {
      const Floats bulk = clip(chains.position[i], -settings.farthest, settings.farthest);
      sums[i] += bulk, squares[i] += bulk * bulk;
    }
  }
  store(log_density, chains.log_density);
  store(acceptance, moves / float((settings.warmup + draws) * settings.thinning));
  for (size_t i = 0; i < dimension; ++i) {
    store(position + i * kLanes, chains.position[i]);
    mean[i] = sum(sums[i]) / (draws * kLanes);
    sd[i] = std::sqrt(std::max(sum(squares[i]) / (draws * kLanes) - mean[i] * mean[i], 0.f));
  }
}
