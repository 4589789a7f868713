"""MQTT messages in, and MQTT messages out.

    client -> router -> payloads/ -> decoder -> readings      (to the engine)
    client <- outputs/ <- results                             (from the engine)

Only `client` touches the network. A new payload format goes in `payloads/`, and a new output in
`outputs/`.
"""
