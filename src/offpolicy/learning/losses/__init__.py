"""Ratio losses for your own training loop, written once for NumPy, PyTorch and JAX arrays.

Every function follows the same rules:

- Steps lie along the last axis, as in [sequence, step]. Results stay in the arrays' framework.
- `logp` is the log probability of each sampled action under the policy being learned, and
  `old_logp` under the policy that sampled it. No gradient flows into `old_logp`.
- `mask` is true at real steps. The others may hold anything, even NaN.
- Ratios stop growing near the square root of the largest float, so results stay finite.
"""

from offpolicy.learning.losses.drift import Drift, diagnostics
from offpolicy.learning.losses.objective import surrogate
from offpolicy.learning.losses.ratios import log_ratio, masked_weight, ratio, truncated_weight
from offpolicy.learning.losses.targets import VTrace, gae, retrace, vtrace

__all__ = [
    "Drift",
    "VTrace",
    "diagnostics",
    "gae",
    "log_ratio",
    "masked_weight",
    "ratio",
    "retrace",
    "surrogate",
    "truncated_weight",
    "vtrace",
]
