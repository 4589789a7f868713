"""Payload formats, one to a module. A format knows nothing of sensors or assets.

`json_text.parse(payload)` returns plain values: numbers, text, lists and dicts. The other formats'
`parse(payload, report)` returns points, each in the form of Telegraf's JSON:

    {"name": ..., "tags": {...}, "fields": {...}, "timestamp": ...}

All raise `edge.mqtt.values.Rejected` for an unreadable payload, and `report(cause, detail)` counts
an unreadable part. `edge.mqtt.decoder.Decoder.decode` applies the input's paths to the result.
"""
