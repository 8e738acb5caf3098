"""The laws of a codec, for checking your own.

Each law is a function of a `Specimen` that raises `AssertionError`. The statistical ones allow five standard errors.
"""

from collections.abc import Callable, Iterable, Sequence

from nestcodec.codecs import Codec
from nestcodec.testing.distribution import (
    counterfactuals_follow_the_new_distribution,
    probabilities_sum_to_one,
    sampler_embeds_like_encoder,
    sampler_follows_loss,
)
from nestcodec.testing.execution import (
    compiled_equals_eager,
    padding_and_neighbours_change_nothing,
    signature_hides_no_setting,
    stacking_changes_nothing,
)
from nestcodec.testing.obedience import (
    conditions_match_filtered_draws,
    given_values_weigh_their_probability,
    set_values_move_only_their_descendants,
    shifts_add_to_the_draw,
)
from nestcodec.testing.specimen import Specimen

LAWS = (
    sampler_follows_loss,
    probabilities_sum_to_one,
    sampler_embeds_like_encoder,
    padding_and_neighbours_change_nothing,
    signature_hides_no_setting,
    stacking_changes_nothing,
    compiled_equals_eager,
    counterfactuals_follow_the_new_distribution,
    given_values_weigh_their_probability,
    set_values_move_only_their_descendants,
    shifts_add_to_the_draw,
    conditions_match_filtered_draws,
)


def check_codec(
    codec: Codec,
    seed: int = 0,
    rows: int = 4096,
    laws: Iterable[Callable[[Specimen], None]] = LAWS,
    siblings: Sequence[Codec] = (),
) -> None:
    """Raise `AssertionError`, naming the law, if the codec breaks one. It needs no data and no training.

    `siblings` are codecs with the same `signature` but other settings, to be run in one stack with it.
    """
    specimen = Specimen(codec, seed, rows, siblings)
    for law in laws:
        try:
            law(specimen)
        except AssertionError as error:
            raise AssertionError(f"{type(codec).__name__} breaks the law {law.__name__}: {error}") from None
