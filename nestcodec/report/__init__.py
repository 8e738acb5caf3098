"""A self-contained page that shows whether to trust synthetic data."""

from nestcodec.report.page import write_report

__all__ = ["write_report"]
