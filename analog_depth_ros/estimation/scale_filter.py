"""The metres in one relative unit: a Kalman filter on its logarithm.

Model: a random walk, whose steps are the drift that visual odometry reports.
"""

import math

LEAST_SIGMA = 0.025  # what all measurements share, such as an error of the focal length
INWARD_SURPRISE = 2.0  # in variances; beyond it, the scale so far is taken to be at fault


class ScaleFilter:
    def __init__(self) -> None:
        self.log_scale, self.variance = 0.0, math.inf
        self._wander = self._most_wander = 0.0  # of odometry: as allowed for now, and at any time
        # The variance for each unit of that: if it averages out over measurements, and if not.
        self._exposure = self._full_exposure = 0.0

    @property
    def sigma(self) -> float:
        return math.sqrt(self.variance)

    def predict(self, drift: float) -> None:
        self.variance += drift**2

    def reconsider(self, wander: float) -> float:
        """Odometry may turn out to wander more than was allowed for, or less: a hover shows that
        better than the take-off did. Gives the added variance."""
        added = self._exposure * (wander - self._wander)
        # More than was ever seen may be slow wander, which all measurements have shared.
        added += max(0, self._full_exposure - self._exposure) * max(0, wander - self._most_wander)
        self._wander, self._most_wander = wander, max(wander, self._most_wander)
        self.variance = max(LEAST_SIGMA**2, self.variance + added)
        return added

    def fuse(self, log_scale: float, sigma: float, share: float, exposure: float = 0) -> None:
        """`share` is how much of the measurement's evidence the filter has not had before.

        `exposure` is its variance for each unit of the wander that was last reconsidered.
        """
        variance = sigma**2
        if math.isinf(self.variance):
            self.log_scale, self.variance = log_scale, variance
            self._exposure = self._full_exposure = exposure
            self._most_wander = self._wander
            return
        surprise = log_scale - self.log_scale
        if surprise < 0:  # too far is what crashes, so a clear step inward is followed at once
            self.variance = max(self.variance, surprise**2 / INWARD_SURPRISE - variance)
        # Old evidence cannot add certainty, but it can give back what drift has taken.
        gain = max(
            self.variance / (self.variance + variance / max(share, 1e-3)),
            1 - variance / self.variance,
        )
        # A surprise beyond both sigmas shows that one of them was too small.
        excess = max(0, surprise**2 - self.variance - variance)
        self.log_scale += gain * surprise
        self._full_exposure += gain * (exposure - self._full_exposure)
        self._most_wander += gain * (self._wander - self._most_wander)
        # Wander's share of the variance is a mean of its shares on the two sides.
        mixed = (1 - gain) * self._exposure + gain * self.variance * exposure / variance
        self._exposure = (1 - gain) * mixed
        self.variance = max(LEAST_SIGMA**2, (1 - gain) * self.variance + gain * (1 - gain) * excess)
