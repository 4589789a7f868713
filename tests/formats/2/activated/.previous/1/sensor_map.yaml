format: 2
period: 300.0
timezone: UTC
training:
  method: refined
  regressor: ann
  seed: 0
  rows: 1500
  from: '2026-03-02T00:00:00Z'
  to: '2026-03-07T04:55:00Z'
  provisional:
  - error grows with distance in time (basin_level, suction_pressure)
physical:
  ambient_temp:
    kind: level
    seen:
    - 9.418299939727785
    - 22.770300176239015
    interval: 300.0
    stale_after: 750.0
    mean: 16.032831536646686
    deviation: 3.933454807791935
    noise: 0.15782208898293382
    large_step: 0.49340616321563646
    usual_run: 1.0
  mains_voltage:
    kind: level
    seen:
    - 392.1506998756409
    - 407.1207001426697
    interval: 300.0
    stale_after: 750.0
    mean: 399.4214381318666
    deviation: 3.1926088091013614
    noise: 1.5444750518979131
    large_step: 5.250237254679201
    usual_run: 1.0
  pump_speed:
    kind: level
    seen:
    - 1230.8106994140626
    - 2993.7085265625
    interval: 300.0
    stale_after: 750.0
    mean: 2116.579178333767
    deviation: 509.13192018939355
    noise: 124.21946331172606
    large_step: 870.6378489761341
    usual_run: 1.0
  valve_position:
    kind: level
    seen:
    - 48.42559942626953
    - 87.6641000213623
    interval: 300.0
    stale_after: 750.0
    mean: 67.9352729388764
    deviation: 9.1127531314875
    noise: 2.6084994925143894
    large_step: 9.209519716501212
    usual_run: 1.0
virtual:
  ambient_humidity:
    kind: level
    min: 0.0
    max: 100.0
    seen:
    - 24.352700735473633
    - 70.70079949035645
    interval: 300.0
    stale_after: 750.0
    mean: 46.527173538450384
    deviation: 12.253641262521132
    noise: 0.8059374838864798
    large_step: 2.6812356400489787
    usual_run: 1.0
    tolerance: 3.6760923787563398
    error: 3.507575906132522
  basin_level:
    kind: level
    seen:
    - 1.7107000151634217
    - 2.949399987792969
    interval: 300.0
    stale_after: 750.0
    mean: 2.325182666797039
    deviation: 0.2643174477967051
    noise: 0.03376707197080775
    large_step: 0.10757569793798027
    usual_run: 1.0
    tolerance: 0.07929523433901152
    error: 0.3449274128047816
  flow:
    kind: level
    seen:
    - 79.95810102539062
    - 232.14669965820312
    interval: 300.0
    stale_after: 750.0
    mean: 152.92615093870631
    deviation: 41.13407919471227
    noise: 10.432421027605619
    large_step: 71.68992045080655
    usual_run: 1.0
    tolerance: 12.34022375841368
    error: 2.121327449279761
  suction_pressure:
    kind: level
    seen:
    - 0.8868000072002411
    - 1.1431000020861626
    interval: 300.0
    stale_after: 750.0
    mean: 1.022546600034833
    deviation: 0.05598913268925344
    noise: 0.014529593653025738
    large_step: 0.09712039780709844
    usual_run: 1.0
    tolerance: 0.016796739806776033
    error: 0.037434795642785394
constant: {}
checksums:
  monitor.npz: 7872aafa11b56fbc2f8d82ee499276252da5b8d7c1752679f686f45430a26608
  model.tflite: 0d6ecde0d7c5e8c20d189e9c852eda2f62dae468906c8c5d0c0cdcfb5e73e02e
  model.npz: 8c093b55870be144d2c964e65223b41c8be688960354b1018742727077e0f4bb
sensors_checksum: c138c4372b75af029cbfb3e5f9195003e299d389a4ce2345c0828a5bd4b42cad
