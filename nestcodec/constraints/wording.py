"""How a rule reads in the printed tree."""

from nestcodec.common.names import ROWS
from nestcodec.expressions import field
from nestcodec.rules import Rule


def stated(rule: Rule | str, exceptions: float = 0.0) -> str:
    text = str(rule).replace(f"{field(ROWS)}.", "").replace(str(field(ROWS)), "rows")
    return f"{text}, but for {100 * exceptions:.2g}%" if exceptions else text
