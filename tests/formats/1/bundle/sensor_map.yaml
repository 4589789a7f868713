format: 1
period: 60.0
timezone: UTC
training:
  method: refined
  regressor: ann
  seed: 0
  rows: 3000
  from: '2026-03-02T00:00:00Z'
  to: '2026-03-04T01:59:00Z'
  provisional:
  - the history is too short for its slow sensors (ambient_temp, ambient_humidity,
    mains_voltage and 2 more)
  - error grows with distance in time (ambient_temp, ambient_humidity)
physical:
  mains_voltage:
    kind: level
    interval: 60.0
    stale_after: 150.0
    mean: 400.19479333294186
    deviation: 2.7044537382514213
    noise: 0.8744567637416094
  valve_position:
    kind: level
    interval: 60.0
    stale_after: 150.0
    mean: 67.50347333633091
    deviation: 7.4625055220943395
    noise: 0.8013068878892216
  basin_level:
    kind: level
    interval: 60.0
    stale_after: 150.0
    mean: 2.427853500258334
    deviation: 0.25573992442421006
    noise: 0.012975996750884261
  flow:
    kind: level
    interval: 60.0
    stale_after: 150.0
    mean: 159.19899996488294
    deviation: 45.06685746900474
    noise: 3.0030200248546213
virtual:
  ambient_temp:
    kind: level
    interval: 60.0
    stale_after: 150.0
    mean: 16.69852400027751
    deviation: 3.6673880110805497
    noise: 0.11454302163686923
    tolerance: 1.1002164033241648
    error: 1.904268350904932
  ambient_humidity:
    kind: level
    min: 0.0
    max: 100.0
    interval: 60.0
    stale_after: 150.0
    mean: 47.77493334440173
    deviation: 10.883218737213008
    noise: 0.7046636906504349
    tolerance: 3.2649656211639027
    error: 4.96394268322765
  pump_speed:
    kind: level
    interval: 60.0
    stale_after: 150.0
    mean: 2150.874100064437
    deviation: 560.6210391959034
    noise: 31.270622063747343
    tolerance: 168.18631175877104
    error: 28.314908313889642
  suction_pressure:
    kind: level
    interval: 60.0
    stale_after: 150.0
    mean: 1.0332966333158866
    deviation: 0.05094991147972387
    noise: 0.006327438036963804
    tolerance: 0.015284973443917162
    error: 0.005314118545460364
checksums:
  monitor.npz: 87c064e7b5e974341ae6107f63ea99f2bbfef89aa62a8161fa3ee0945fea7e45
  model.tflite: 2d52161eebf8e53b738c0aafa8daf89b3810020b719c68d58c76436925311f18
  model.npz: 1b4f91c03e18d09031acff40084b22dbe15e0a2eb9d309cdb55c65e00ff20bc0
sensors_checksum: e418778f696c59b743e2140a88fc20339b8c4242d32717b3e400e8b43706595e
