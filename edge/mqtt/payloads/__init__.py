"""Payload formats, one to a module.

A format is a function `parse(payload: bytes)`. It returns plain values (numbers, text, lists and
dicts), or raises `edge.mqtt.values.Rejected`. `edge.mqtt.decoder.Decoder.decode` calls it and
applies the input's paths to the result, so a format knows nothing of sensors or assets.
"""
