format: 2
period: 300.0
timezone: UTC
training:
  method: refined
  regressor: ann
  seed: 0
  rows: 1500
  from: '2026-03-07T05:00:00Z'
  to: '2026-03-12T09:55:00Z'
  provisional:
  - error grows with distance in time (basin_level, suction_pressure)
physical:
  ambient_temp:
    kind: level
    seen:
    - 8.292900149536132
    - 23.20260006637573
    interval: 300.0
    stale_after: 750.0
    mean: 16.032831536646686
    deviation: 3.933454807791935
    noise: 0.154868521253519
    large_step: 0.5083529363423572
    usual_run: 1.0
  mains_voltage:
    kind: level
    seen:
    - 392.8035001182556
    - 407.18109983444214
    interval: 300.0
    stale_after: 750.0
    mean: 399.4214381318666
    deviation: 3.1926088091013614
    noise: 1.5832360723835757
    large_step: 5.305780855238425
    usual_run: 1.0
  pump_speed:
    kind: level
    seen:
    - 1240.331116015625
    - 2910.3552859375
    interval: 300.0
    stale_after: 750.0
    mean: 2116.579178333767
    deviation: 509.13192018939355
    noise: 111.27808484376793
    large_step: 812.1132187042215
    usual_run: 1.0
  valve_position:
    kind: level
    seen:
    - 49.82750036621094
    - 88.04219915771485
    interval: 300.0
    stale_after: 750.0
    mean: 67.9352729388764
    deviation: 9.1127531314875
    noise: 2.5921398717783672
    large_step: 10.068827023983
    usual_run: 1.0
virtual:
  basin_level:
    kind: level
    seen:
    - 1.714699971485138
    - 2.9827999947547914
    interval: 300.0
    stale_after: 750.0
    mean: 2.3771954667048343
    deviation: 0.2937341695690309
    noise: 0.03474769291372572
    large_step: 0.12784109754115305
    usual_run: 1.0
    tolerance: 0.07929523433901152
    error: 0.32791353371289933
  suction_pressure:
    kind: level
    seen:
    - 0.879000000858307
    - 1.156999997997284
    interval: 300.0
    stale_after: 750.0
    mean: 1.0315592666893216
    deviation: 0.05811226068934015
    noise: 0.013302203369834113
    large_step: 0.07406580319441818
    usual_run: 1.0
    tolerance: 0.016796739806776033
    error: 0.03520892213990946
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
    held_to_tolerance: true
    error: 3.507575906132522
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
    held_to_tolerance: true
    error: 2.121327449279761
constant: {}
checksums:
  monitor.npz: 365ff4e52806d9a36bb7b719b422ed7079ec4a68d01238f929aa27868d22e28e
  model.tflite: c5daff8504013a4c3ca9545a79b9c3caddaefb00e86dc1433f5ffbdc7dc1cf71
  model.npz: 21845d726a08cb91a9b391477820f2197027055044f7e241b534724a7f83b859
  carried-1.tflite: 0d6ecde0d7c5e8c20d189e9c852eda2f62dae468906c8c5d0c0cdcfb5e73e02e
  carried-1.npz: 1820f097bfb5b981185f11da785d8d207784a055c96811c7bb07b2e03c61fcf4
sensors_checksum: 60a86d2c0fb362eaf19b7899dfc2bd03dcdebcbd1d38ca22a1ea913534b9f194
