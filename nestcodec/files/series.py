"""pandas columns whose types Arrow lacks, in forms that mean the same in a model and in any file."""

import sys
from typing import Any


def convertible(values: Any) -> Any:
    """Give a pandas Series, Index or array as a Series that is not sparse and has no intervals or periods."""
    pd = sys.modules["pandas"]
    series = pd.Series(values, dtype=values.dtype, copy=False)
    if isinstance(series.dtype, pd.SparseDtype):
        return series.sparse.to_dense()
    if isinstance(series.dtype, pd.PeriodDtype):
        if series.dtype == pd.PeriodDtype("D"):
            return series.dt.start_time.dt.date
        if isinstance(series.dtype.freq, pd.offsets.Tick):  # hours and less
            return series.dt.start_time
    if isinstance(series.dtype, pd.IntervalDtype | pd.PeriodDtype):
        series = series.astype("category")
    if isinstance(getattr(series.dtype, "categories", None), pd.IntervalIndex | pd.PeriodIndex):
        return series.cat.rename_categories(str).cat.as_ordered()
    return series
