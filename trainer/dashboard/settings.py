"""The dashboard's limits."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DashboardSettings:
    """How much the dashboard keeps and shows. With the overview's limits, they bound its memory."""

    followed_assets: int = 50
    """Readings are received for this many assets: those viewed lately, and then the worst."""
    viewed_assets: int = 20
    """How many of those places go to the assets that were viewed last."""
    chart_frames: int = 720
    """The most frames in a chart: twelve hours, at one a minute."""
    chart_values: int = 50_000
    """The most values in all the charts of an asset. With many sensors it keeps fewer frames."""
    chart_sensors: int = 500
    """The most sensors of an asset that are charted."""
    gap_periods: float = 5.0
    """A chart's lines break at a pause that is longer than this many usual ones."""
    recent_episodes: int = 2000
    """How many episodes are remembered, to list and to chart them once they have ended."""
    episode_characters: int = 10_000
    """An episode whose names and message are longer than this is shown only while it is open."""
    page_rows: int = 50
    """The length of a page of assets or alarms."""
    shadow_page_rows: int = 10
    """The assets on a page of shadow runs, where each has a table of its own."""
    refresh_seconds: float = 2.0
    """How often a page is brought up to date, and the followed assets are chosen again."""
