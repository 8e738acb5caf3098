"""From a number's head to its mixture, and to the penalty on its flexible terms. Axes: A atoms, M logistics, B rows."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import softmax

from nestcodec.nn.layers import Outputs, Terms, log_sum_exp
from nestcodec.nn.mixture import Mixture
from nestcodec.nn.types import Array

# On normal scores: from a ten-thousandth of the data's spread, near what 32 bits resolve, to far wider than the data.
_LOG_SCALE_RANGE = (-9.0, 4.0)
_OWN_LOG_SCALE_RANGE = (-5.0, 3.0)  # of each logistic, beside the shared scale
SHAPE_TERMS = slice(1, 3)  # of the roughness: those of the spread and of the shape


class Heads(NamedTuple):
    """Each is an affine function of c. With a_a, v_m, μ_m, l_m, μ and l for them in this order:

    (π, w) = softmax(a + log of each atom's share, v + log of the share of the rest), s_m = exp(l_m), s = exp(l).
    """

    atoms: Terms  # [A + 1, B]; the last is that of repeating another value
    weights: Terms  # [M, B]
    centres: Terms  # [M, B]
    log_scales: Terms  # [M, B]
    centre: Terms  # [1, B]
    log_scale: Terms  # [1, B]

    @property
    def _shared_log_scale(self) -> Array:
        return jnp.clip(self.log_scale.total, *_LOG_SCALE_RANGE)

    def mixture(self, log_atoms: Array, log_rest: Array, edges: Array) -> Mixture:
        """`log_atoms` and `log_rest` are not yet normalised, and `edges` [2, B] are the scores of the bounds."""
        log_weights = self.weights.total + log_rest
        log_total = jnp.logaddexp(log_sum_exp(log_atoms), log_sum_exp(log_weights))[None]
        return Mixture(
            log_atoms=log_atoms - log_total,
            log_weights=log_weights - log_total,
            centres=self.centre.total + jnp.exp(self._shared_log_scale) * self.centres.total,
            sharpness=jnp.exp(-self._shared_log_scale - jnp.clip(self.log_scales.total, *_OWN_LOG_SCALE_RANGE)),
            low=edges[:1],
            high=edges[1:],
        )

    def roughness(self, mixture: Mixture) -> tuple[Array, ...]:
        """Size the part Δ of each head that came from hidden units by about its Fisher information.

        That is how much it moves the distribution: Σ_m w_m Δμ² / s² for the location, Σ_m w_m 2 Δl² for the spread,
        Σ_m w_m (Δv_m² + Δμ_m² + Δl_m²) for the shape, and Σ_a π_a Δa_a² for the atoms. The weights take no gradient.
        """
        held, log_scale = jax.lax.stop_gradient((mixture, self._shared_log_scale))
        weights = jnp.exp(held.log_weights)
        shape = self.weights.flexible**2 + self.centres.flexible**2 + self.log_scales.flexible**2
        return (
            jnp.sum(weights * self.centre.flexible**2 * jnp.exp(-2 * log_scale), axis=0),
            jnp.sum(weights * self.log_scale.flexible**2 * 2, axis=0),
            jnp.sum(weights * shape, axis=0),
            jnp.sum(jnp.exp(held.log_atoms) * self.atoms.flexible**2, axis=0),
        )


def head_outputs(atoms: np.ndarray, logistics: int) -> list[Outputs]:
    """Give the `Heads` as they start: logistics that make about a standard normal, moved by the linear channel.

    `atoms` has the standardised value of each, by which that channel raises its logit.
    """
    centres = np.linspace(-1.3, 1.3, logistics)
    return [
        Outputs(len(atoms), trend=atoms),
        Outputs(logistics, bias=np.log(softmax(-(centres**2) / 2))),
        Outputs(logistics, bias=centres),
        Outputs(logistics, bias=-1.1),
        Outputs(1, trend=1.0),
        Outputs(1),
    ]
