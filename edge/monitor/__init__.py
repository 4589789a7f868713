"""The monitor: one statistical model behind anomalies, drift, fault isolation and stand-ins.

settings.py     the parameters
model.py        the model that the trainer fits
normals.py      one such model for each asset of a fleet
patterns.py     the model's form when some sensors are missing or rounded
filters.py      the moving averages of each asset, and the distances that are made of them
rules.py        what a sensor shows by itself: silent, out of range, stuck or coarsely rounded
measurement.py  stand-ins, innovations and scores of a batch of frames
isolation.py    which single sensor, if any, explains a large distance
modes.py        the operating modes that an asset finds after training
episodes.py     the alarm state machine
explanation.py  what events say
flags.py        episodes of constant sensors that change, and of estimates out of tolerance
records.py      what the monitor hands to the engine
monitor.py      all of them together, frame by frame
"""
