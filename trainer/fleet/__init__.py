"""Training for a fleet: many assets (machines) of one kind, no two of which are quite alike.

sample.py       a bounded sample of the assets' rows
inputs.py       which sensors are the inputs of the model that all assets share
shared.py       that model, and its error on an asset that it has not seen
correction.py   one asset's correction to it
member.py       one asset's errors, decisions, bands and monitor
profiles.py     those of all assets, put together as a bundle
relearning.py   one asset's part in `train --from`
pipeline.py     the steps in order
workers.py      the processes, or the Dask cluster, that the work is spread over
"""
