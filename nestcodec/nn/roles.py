"""What a parameter's name tells training. The name is its last key in the tree of parameters.

| Name | Treatment |
|---|---|
| contains "weights" | It has a Laplace prior, which pulls it to zero unless the data needs it. |
| is "weights" | It is a dense layer [..., inputs], whose rate multiplier falls once it has more than 32 inputs. |
| is "edge_weights" | It is a first layer [..., outputs, inputs], preconditioned if it has at most 384 inputs. |

Any other parameter, such as a bias or Haiku's "w", has no prior, learns at the full rate and gets plain Adam.
"""

_INPUTS_AT_FULL_RATE = 32  # the width of layer that the peak learning rate suits
_MOST_PRECONDITIONED_INPUTS = 384  # an eigendecomposition takes cubic time, and past this it outweighs the steps


def has_laplace_prior(name: str) -> bool:
    return "weights" in name


def is_preconditioned(name: str, shape: tuple[int, ...]) -> bool:
    return name == "edge_weights" and shape[-1] <= _MOST_PRECONDITIONED_INPUTS


def rate_multiplier(name: str, shape: tuple[int, ...]) -> float:
    """Give min(1, √r, 2r), where r is 32 over the number of inputs.

    Adam moves every weight equally far, so a layer's output moves more the more inputs it has: by their square root if
    they are independent, and by their number if not. At the full rate, the chains of wide layers in nested lists
    diverge.

    >>> [rate_multiplier("weights", (8, inputs)) for inputs in (16, 128, 512)]
    [1.0, 0.5, 0.125]
    """
    inputs = max(shape[-1], 1) if name == "weights" and shape else 1
    ratio = _INPUTS_AT_FULL_RATE / inputs
    return min(1.0, ratio**0.5, 2 * ratio)
