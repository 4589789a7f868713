name: shed
broker: mqtt://localhost
bundle: fleet
state: state
inputs:
- topic: plant/{asset}
  time: time
outputs:
  home_assistant: true
commands:
- mute
record:
  folder: rolling
  rolling: true
