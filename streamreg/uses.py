"""What a result can do beyond reporting itself: test, check, predict and draw."""

from streamreg.estimation.covariance import Covariance
from streamreg.estimation.estimate import Estimate
from streamreg.held import Held


class Uses:
    held: Held
    estimate: Estimate
    covariance: Covariance
