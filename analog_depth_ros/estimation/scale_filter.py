"""The metres in one relative unit: a Kalman filter on its logarithm.

Model: a random walk, whose steps are the drift that visual odometry reports.
"""

import math

LEAST_SIGMA = 0.025  # what all measurements share, such as an error of the focal length


class ScaleFilter:
    def __init__(self) -> None:
        self.log_scale, self.variance = 0.0, math.inf
        self._exposure = self._allowed = 0.0  # to odometry's wander, and the variance given to that
        self._other = 0.0  # what the measurements and the drift had of other variance

    @property
    def sigma(self) -> float:
        return math.sqrt(self.variance)

    def predict(self, drift: float) -> None:
        self.variance += drift**2
        self._other += drift**2

    def reconsider(self, wander: float) -> float:
        """Odometry may turn out to wander more than was allowed for, or less: a hover shows that
        better than the take-off did. Gives the added variance."""
        added = self._exposure * wander - self._allowed
        if added < 0:
            kept = 1 + added / (self._other + self._allowed)
            self.variance = max(LEAST_SIGMA**2, kept * self.variance)
        else:
            self.variance += added
        self._allowed += added
        return added

    def fuse(
        self, log_scale: float, sigma: float, share: float, exposure: float = 0, wander: float = 0
    ) -> None:
        """`share` is how much of the measurement's evidence the filter has not had before."""
        variance = sigma**2
        if math.isinf(self.variance):
            self.log_scale, self.variance = log_scale, variance
            self._exposure, self._allowed = exposure, exposure * wander
            self._other = variance - self._allowed
            return
        surprise = log_scale - self.log_scale
        # Old evidence cannot add certainty, but it can give back what drift has taken.
        gain = max(
            self.variance / (self.variance + variance / max(share, 1e-3)),
            1 - variance / self.variance,
        )
        # A surprise beyond both sigmas shows that one of them was too small.
        excess = max(0, surprise**2 - self.variance - variance)
        self.log_scale += gain * surprise
        self._exposure += gain * (exposure - self._exposure)
        self._allowed += gain * (exposure * wander - self._allowed)
        self._other += gain * (variance - exposure * wander - self._other + (1 - gain) * excess)
        self.variance = max(LEAST_SIGMA**2, (1 - gain) * self.variance + gain * (1 - gain) * excess)
