"""Runs Home Assistant without its frontend, and prints each change of state as a line of JSON.

Each line on its input sets an entity, as a device's integration would:  ENTITY_ID STATE
"""

import json
import sys
import time
from threading import Thread

from homeassistant import bootstrap, core
from homeassistant.__main__ import main

set_up = bootstrap.async_from_config_dict


@core.callback
def report(event):
    state = event.data["new_state"]
    change = {"id": event.data["entity_id"], "at": time.time(), "state": state and state.state}
    print(json.dumps({**(state.attributes if state else {}), **change}, default=str), flush=True)


def set_states(hass):
    for line in sys.stdin:
        hass.states.set(*line.split())


async def set_up_and_report(config, hass):
    Thread(target=set_states, args=[hass], daemon=True).start()
    hass.bus.async_listen("state_changed", report)
    return await set_up(config, hass)


bootstrap.async_from_config_dict = set_up_and_report
bootstrap.DEFAULT_INTEGRATIONS = {"logger", "sensor", "binary_sensor"}
bootstrap.CRITICAL_INTEGRATIONS = set()
sys.exit(main())
