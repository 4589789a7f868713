format: 2
period: 300.0
timezone: UTC
training:
  method: refined
  regressor: ann
  seed: 0
  rows: 4500
  from: '2026-03-02T00:00:00Z'
  to: '2026-03-07T04:55:00Z'
  provisional:
  - error grows with distance in time (in 2 assets)
physical:
  ambient_temp:
    kind: level
    seen:
    - 7.289399536132812
    - 24.586200149536133
    interval: 300.0
    stale_after: 750.0
    mean: 16.151608175531
    deviation: 4.162936510275196
    noise: 0.1706968030011626
    large_step: 0.7087351946830747
    usual_run: 1.0
  mains_voltage:
    kind: level
    seen:
    - 392.1506998756409
    - 407.69800012512206
    interval: 300.0
    stale_after: 750.0
    mean: 399.95093133342533
    deviation: 2.981575214050765
    noise: 1.5334429860668244
    large_step: 5.250237254679201
    usual_run: 1.0
  pump_speed:
    kind: level
    seen:
    - 1230.8106994140626
    - 2993.7085265625
    interval: 300.0
    stale_after: 750.0
    mean: 2105.7577924764228
    deviation: 476.2978365319884
    noise: 111.71143054184611
    large_step: 870.6378489761341
    usual_run: 1.0
  valve_position:
    kind: level
    seen:
    - 48.42559942626953
    - 91.27310019836426
    interval: 300.0
    stale_after: 750.0
    mean: 68.8912877557758
    deviation: 8.992339142203473
    noise: 2.679700799751467
    large_step: 10.304227593183517
    usual_run: 1.0
virtual:
  ambient_humidity:
    kind: level
    min: 0.0
    max: 100.0
    seen:
    - 24.35269942932129
    - 80.79530158691406
    interval: 300.0
    stale_after: 750.0
    mean: 48.01071926191541
    deviation: 13.047957004946024
    noise: 0.8500042198661352
    large_step: 3.041223711013804
    usual_run: 1.0
    tolerance: 3.861104849440844
    held_to_tolerance: true
    error: 4.55692403344055
  basin_level:
    kind: level
    seen:
    - 1.7106999765396118
    - 2.9494000087738037
    interval: 300.0
    stale_after: 750.0
    mean: 2.329312777673112
    deviation: 0.2734056344062042
    noise: 0.03682581989884576
    large_step: 0.1175514005422595
    usual_run: 1.0
    tolerance: 0.3049370309426853
    held_to_tolerance: true
    error: 0.30281924526847664
  flow:
    kind: level
    seen:
    - 78.44670189208983
    - 240.81680078125
    interval: 300.0
    stale_after: 750.0
    mean: 154.88730834225126
    deviation: 40.71406978707103
    noise: 9.789175847382076
    large_step: 71.77762547922156
    usual_run: 1.0
    tolerance: 12.22700513689534
    held_to_tolerance: true
    error: 6.632659397634982
  suction_pressure:
    kind: level
    seen:
    - 0.8762999933958053
    - 1.1486000021100045
    interval: 300.0
    stale_after: 750.0
    mean: 1.0286277778007773
    deviation: 0.055431657994110865
    noise: 0.01356086250777158
    large_step: 0.100411201049576
    usual_run: 1.0
    tolerance: 0.031621363065474514
    held_to_tolerance: true
    error: 0.03378566388480336
constant: {}
checksums:
  monitor.npz: dabfe93d6da70f04f8dd71dd34ebeac799b295872122373976727280c883efe0
  model.tflite: 22db197c993647609506098ade2c9d5fb5cacaa0ac8ded7970a8e6feacab8e9f
  model.npz: d73bd7f0f57c243b1c679d971a0eac6f090af49243e17311834800c5c431ebb3
  fleet.npz: 98820312ed999ccb44ad6cfe3697e528bd0ff1f9026221b2ee39c499c5a9e4da
sensors_checksum: 7d50b4469651235cc3438646eafc4a0d900ba99c5c667692629f6a5307331770
assets_checksum: dff9336b845a1418845839f4e305a777d4f5a17ae7f46b2d1e0a623b19848763
assets:
  pump-0:
    physical: [ambient_temp, mains_voltage, pump_speed, valve_position]
    virtual:
      ambient_humidity: {error: 3.5137450813984135, tolerance: 3.6760923787563398}
      basin_level: {error: 0.3049370309426853, tolerance: 0.07929523433901152}
      flow: {error: 1.4833620022732623, tolerance: 12.34022375841368}
      suction_pressure: {error: 0.031621363065474514, tolerance: 0.016796739806776033}
  pump-1:
    physical: [ambient_temp, mains_voltage, pump_speed, valve_position]
    virtual:
      ambient_humidity: {error: 4.297911341800644, tolerance: 4.149327185998302}
      basin_level: {error: 0.3794390857297012, tolerance: 0.08525604227576407}
      flow: {error: 1.4107386872148813, tolerance: 11.816443214026805}
      suction_pressure: {error: 0.04102243983087035, tolerance: 0.016044642488313107}
  pump-2:
    physical: [ambient_temp, mains_voltage, pump_speed, valve_position]
    virtual:
      ambient_humidity: {error: 2.879559480053964, tolerance: 3.861104849440844}
      basin_level: {error: 0.234181682833485, tolerance: 0.0807480301677201}
      flow: {error: 1.950799913165791, tolerance: 12.22700513689534}
      suction_pressure: {error: 0.024662080003239197, tolerance: 0.016844684819981096}
