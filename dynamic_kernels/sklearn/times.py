"""Converting time stamps to local time, which is what an hour or a weekday refers to."""

import numpy as np
import pandas as pd


def _hours_ahead(times: pd.Series) -> pd.Series:
    """Each time's offset from UTC in hours, or NaN if it has no zone."""
    if isinstance(times.dtype, pd.DatetimeTZDtype):
        offsets = times.dt.tz_localize(None) - times.dt.tz_convert(None)
    elif times.dtype == object:
        offsets = pd.to_timedelta(times.map(pd.Timestamp.utcoffset, na_action="ignore"))
    else:
        return pd.Series(np.nan, times.index)
    return offsets / pd.Timedelta(hours=1)


def zone_of(times: pd.Series) -> str:
    """A name such as "Europe/Paris", the hours ahead of UTC as in "+1,+2", or "" for no zone.

    `times` has a dtype of times, or holds time stamps with offsets of their own.
    """
    zone = getattr(times.dtype, "tz", None)
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return name
    hours = sorted(_hours_ahead(times).dropna().unique())
    # Text that ends in +00:00 may also be London's winter.
    return "UTC" if zone and hours == [0] else ",".join(f"{each:+g}" for each in hours)


def on_the_clock(times: pd.Series, zone: str) -> pd.Series:
    """Return local times, given the column's zone in training. Times without a zone are local."""
    hours = _hours_ahead(times)
    in_utc = pd.to_datetime(times, utc=True)
    own = in_utc.dt.tz_localize(None) + pd.to_timedelta(hours.fillna(0), "h")
    own.name = times.name
    if zone[:1].isalpha():
        return own.where(hours.isna(), in_utc.dt.tz_convert(zone).dt.tz_localize(None))
    known = [float(each) for each in zone.split(",") if each]
    for found in hours.dropna().unique():
        # An hour more or less is daylight saving, unless one of the two may be UTC.
        if not any(abs(found - each) <= (found * each != 0) for each in known):
            before = f"were {zone} hours from UTC" if zone else "had no zone"
            raise ValueError(
                f"Column {times.name!r} must hold local times, as in training, where they "
                f"{before}. Convert them to the local zone, and drop the zone. "
                f"Received: {times[hours == found].iloc[0]}"
            )
    return own
