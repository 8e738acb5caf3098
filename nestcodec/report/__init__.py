"""Self-contained pages that show whether to trust synthetic data, or an estimated effect."""

from nestcodec.report.page import write_effect_report, write_report

__all__ = ["write_effect_report", "write_report"]
