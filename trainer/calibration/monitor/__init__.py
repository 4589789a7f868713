"""Fitting the monitor's model: its modes, its dynamics and limits, and each sensor's habits."""
