"""Cox's model of a cohort's outcome, by which proposed values are accepted (Bartlett and others, 2015)."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from rrjax.matched.data.kinds.follow_up import FollowUp

PRIOR_SD = 2.5  # of a log hazard ratio, for one standard deviation or one level: it keeps them finite
LONGEST_MOVE = 3  # of a log hazard, in one Newton step


class Hazards:
    """Risk sets as cumulative sums over the events. Tied events are put in a random order."""

    def __init__(self, follow_up: FollowUp, event: np.ndarray, rng: np.random.Generator) -> None:
        self.event, (self.start, self.stop) = event, follow_up.ranges(event)
        shuffled = rng.permutation(np.flatnonzero(event))
        self.events = shuffled[np.argsort(self.start[shuffled], kind="stable")]
        self.start[self.events] = np.arange(len(self.events))
        rows = np.arange(len(event))
        places = np.append(self.start, self.stop), np.append(rows, rows)
        shape = len(self.events) + 1, len(rows)
        self._changes = sparse.csr_array((np.repeat([1.0, -1.0], len(rows)), places), shape)[:-1]

    def _at_risk(self, values: np.ndarray) -> np.ndarray:
        """The total over each event's risk set."""
        return np.cumsum(self._changes @ values, axis=0)

    def _total_risk(self, risk: np.ndarray) -> np.ndarray:
        return np.maximum(self._at_risk(risk), risk[self.events])  # whatever rounding does

    def _accumulated(self, increments: np.ndarray) -> np.ndarray:
        total = np.append(0, np.cumsum(increments))
        return total[self.stop] - total[self.start]

    def cumulative(self, risk: np.ndarray, jumps: np.ndarray) -> np.ndarray:
        """Each row's cumulative baseline hazard. Jumps of 1 give Breslow's, and exponential ones a draw."""
        return self._accumulated(jumps / self._total_risk(risk))

    def newton_step(self, x: np.ndarray, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Coefficients nearer to the posterior's mode, and its precision."""
        risk = np.exp(x @ coefficients)
        total = self._total_risk(risk)
        means = self._at_risk(x * risk[:, None]) / total[:, None]
        expected = risk * self._accumulated(1 / total)
        precision = x.T * expected @ x - means.T @ means + np.eye(len(coefficients)) / PRIOR_SD**2
        step = np.linalg.solve(precision, (self.event - expected) @ x - coefficients / PRIOR_SD**2)
        return coefficients + step / max(np.abs(x @ step).max() / LONGEST_MOVE, 1), precision


class CoxOutcome:
    """The outcome's likelihood at one draw of the coefficients and of the baseline hazard.

    `complete` holds the terms that have no gaps, and `person` each row's place among those who are imputed.
    """

    def __init__(self, hazards: Hazards, complete: np.ndarray, person: np.ndarray, imputed: int) -> None:
        self._hazards, self._person = hazards, person
        self._x = np.asfortranarray(np.hstack([np.zeros((len(person), imputed)), complete]))
        self._mode, self._imputed = np.zeros(self._x.shape[1]), imputed
        self._events = np.bincount(person, hazards.event)

    def redraw(self, terms: np.ndarray, rng: np.random.Generator) -> None:
        """The coefficients come from the normal approximation about a mode that follows the imputed terms."""
        self._x[:, : self._imputed] = terms.T[self._person]
        self._mode, precision = self._hazards.newton_step(self._x, self._mode)
        noise = np.linalg.solve(np.linalg.cholesky(precision).T, rng.normal(size=len(precision)))
        self.coefficients = self._mode + noise
        risk = np.exp(self._x @ self.coefficients)
        baseline = self._hazards.cumulative(risk, rng.exponential(size=len(self._hazards.events)))
        self._expected = np.bincount(self._person, risk * baseline)

    def accept(self, people: np.ndarray, change: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A Metropolis test for each of the people, whose log hazards would change so."""
        expected = self._expected[people]
        log_ratio = self._events[people] * change - expected * np.expm1(change)
        accepted = log_ratio >= -rng.exponential(size=len(people))
        self._expected[people] = expected * np.exp(change * accepted)
        return accepted
