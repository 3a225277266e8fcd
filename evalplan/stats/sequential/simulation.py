"""One simulation that serves every scenario and every set of loss weights: importance sampling."""

from dataclasses import dataclass

import numpy as np

from evalplan.stats.sequential.rule import LookEvidence, StoppingRule, draw_stopping_thresholds
from evalplan.stats.sequential.waves import WaveSchedule


@dataclass(frozen=True, eq=False)
class ErrorRates:
    """For each scenario: the probabilities of the decisions, and Kish's effective sample size."""

    alarm: np.ndarray
    clear: np.ndarray
    effective_sample_size: np.ndarray


class PathSample:
    """Pushes drawn from a mixture of the scenarios.

    Args:
        schedule: Sizes the waves.
        proposal: The weight of each scenario in the mixture.
        path_count: The number of pushes.
        min_loss_ratio: A push is followed until the schedule's rule gives a ratio below this.
        rng: The source of randomness.
    """

    def __init__(
        self,
        schedule: WaveSchedule,
        proposal: np.ndarray,
        path_count: int,
        min_loss_ratio: float,
        rng: np.random.Generator,
    ) -> None:
        rule, looks, pmf = schedule.rule, schedule.looks, schedule.rule.scenarios.pmf
        quantiles = (np.arange(path_count) + 0.5) / path_count
        scenario = np.searchsorted(proposal.cumsum() / proposal.sum(), quantiles)
        density = (np.bincount(scenario, minlength=len(pmf)) / path_count).astype(np.float32)
        self.thresholds = draw_stopping_thresholds(rng, path_count)
        self.state = np.zeros((len(schedule.min_looks), path_count), int)
        self.last_wave = np.zeros(path_count, int)
        active, counts = np.arange(path_count), np.zeros((path_count, pmf[0].size), np.float32)
        look = np.full(path_count, schedule.min_looks[0])
        added, hash_weights = looks[look], rng.random(pmf[0].size)
        states: list[LookEvidence] = []
        for wave in range(len(self.state)):
            counts += rng.multinomial(added, pmf[scenario[active]]).reshape(counts.shape)
            # Many pushes reach the same counts, so each distinct state is evaluated once.
            _, first, state = np.unique(
                counts @ hash_weights, return_index=True, return_inverse=True
            )
            self.state[wave, active] = state + sum(len(each.look) for each in states)
            self.last_wave[active] = wave
            evidence = rule.compute_evidence(counts[first].reshape(-1, *pmf[0].shape), look[first])
            ratio = rule.compare_losses(evidence)[1][state]
            # Dividing by the proposal's density makes the likelihoods importance weights.
            evidence.likelihoods[:] /= (evidence.likelihoods @ density)[:, None]
            states.append(evidence)
            continues = (ratio >= min_loss_ratio) & (look < len(looks) - 1)
            if not continues.any():
                break
            active, counts, previous = active[continues], counts[continues], look[continues]
            look = schedule.find_next_look(wave + 1, previous, ratio[continues])
            added = looks[look] - looks[previous]
        self.evidence = LookEvidence(*map(np.concatenate, zip(*states, strict=True)))
        self.look, self.importance = self.evidence.look, self.evidence.likelihoods

    def _stop_paths(self, rule: StoppingRule) -> tuple[np.ndarray, ...]:
        """Return each push's last wave and last state, and each state's alarm and loss ratio."""
        is_alarm, ratio = rule.compare_losses(self.evidence)
        path, stops = np.arange(len(self.last_wave)), ratio[self.state] <= self.thresholds
        stops[self.last_wave, path] = True
        wave = stops.argmax(axis=0)
        return wave, self.state[wave, path], is_alarm, ratio

    def estimate_error_rates(self, rule: StoppingRule) -> ErrorRates:
        _, state, is_alarm, ratio = self._stop_paths(rule)
        ends, visits = np.unique_counts(state)
        is_decided = (self.look[ends] < len(rule.sizes) - 1) | (ratio[ends] <= 1)
        events = [
            is_decided & is_alarm[ends],
            is_decided & ~is_alarm[ends],
            np.ones_like(is_decided),
        ]
        importance, visits = self.importance[ends], visits.astype(np.float32)
        alarm, clear, total = ((np.vstack(events) * visits) @ importance).astype(float)
        squares = visits @ np.square(importance, out=importance)
        return ErrorRates(alarm / total, clear / total, total**2 / squares)

    def estimate_stop_probabilities(self, rule: StoppingRule) -> np.ndarray:
        """Return waves × looks: how often a push from the scenarios' prior ends there."""
        wave, state, *_ = self._stop_paths(rule)
        probabilities = np.zeros((len(self.state), len(rule.sizes)))
        weights = (self.importance @ rule.scenarios.prior.astype(np.float32))[state]
        np.add.at(probabilities, (wave, self.look[state]), weights / weights.sum(dtype=float))
        return probabilities

    def trace_loss_ratios(self, rule: StoppingRule) -> tuple[np.ndarray, np.ndarray]:
        """Return waves × pushes of loss ratios, 0 from the last wave on, and the prior weights."""
        ratio = rule.compare_losses(self.evidence)[1][self.state]
        ratio[np.arange(len(ratio))[:, None] >= self.last_wave] = 0
        last_state = self.state[self.last_wave, np.arange(len(self.last_wave))]
        weights = self.importance[last_state] @ rule.scenarios.prior
        return ratio, weights / weights.sum()
