"""The monitor's parameters. One set serves every plant, and a bundle records those it used.

Times are in periods of the history, and sizes in standard deviations of a sensor.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class MonitorSettings:
    """An EWMA is an exponentially weighted moving average. Its span is 1 / the newest weight."""

    # The model
    fast_span: float = 8  # of the EWMA that predicts the next frame, and that of its errors
    drift_span: float = 16  # of the EWMAs that drift is measured on
    bias_span: float = 512  # of the bias: how far the plant has slowly moved from its mean
    tail_freedom: float = 10  # Student's t degrees of freedom: the fewer, the less a spike counts
    variance_floor: float = 1e-3  # added to every variance, so that no relation is taken as exact
    shrinkage: float = 0.5  # of estimates from few rows, in units of sensors / rows
    along_relations: float = 1.0  # extra room for drift where the sensors move together

    # The limits: a quantile of the scores of held-out rows, raised so that a Gaussian plant would
    # exceed it with the probability `false_alarms`
    quantile: float = 0.995
    false_alarms: float = 1e-6
    clear_below: float = 0.8  # the score under which a condition counts as gone
    drift_alarm: float = 2.0  # the drift score from which drift is an alarm and not a notice

    # Fault isolation and stand-ins, which are the estimates that replace a faulty sensor
    checkable_error: float = 0.6  # a sensor that the others estimate less well is never blamed
    least_fault: float = 0.75  # nor is one that is off by less
    isolation_margin: float = 8  # twice the log-likelihood ratio by which it must beat the next
    useless_error: float = 0.9  # a stand-in that misses by more is not published

    # Modes and incidents
    modes: int = 8  # the most that training finds, and the most new ones; 0 turns MCStream off
    settling_time: float = 96  # a plant that stays this long in an unknown state is in a new mode
    incident_share: float = 0.03  # of a history: less than this may be an incident, and is no mode
