"""Numbers, dates and times."""

from nestcodec.codecs.numerical.codec import ATOMS, NumericalCodec
from nestcodec.codecs.numerical.marginal import FAR, Marginal, Scaling

__all__ = ["ATOMS", "FAR", "Marginal", "NumericalCodec", "Scaling"]
