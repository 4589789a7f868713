import pytest

from trainer.history.guesses import guess_devices, is_housekeeping


@pytest.mark.parametrize(
    "groups",
    [
        [["T2", "RH_2"], ["T_out", "RH_out"]],
        [["Dongsi_PM2.5", "Dongsi_PM10", "Dongsi_O3"], ["Wanliu_CO", "Wanliu_NO2"]],
        [["sensor.tv_power", "sensor.tv_energy"], ["sensor.hall_battery", "sensor.hall_humidity"]],
        [["S5_CO2", "S5_Temp", "S5_CO2_Slope"]],
        [["m1.x", "m1.y", "m1.z"], ["m2.x", "m2.y", "m2.z"]],
    ],
)
def test_devices_are_guessed_from_names(groups):
    loners = ["sensor_00", "sensor_01", "flow_in", "flow_out", "temp_north", "temp_south"]
    devices = guess_devices([name for group in groups for name in group] + loners)
    found = [[n for n in devices if devices[n] == d] for d in dict.fromkeys(devices.values())]
    assert found == groups


def test_a_devices_own_battery_is_housekeeping_but_a_storage_battery_is_not():
    assert all(map(is_housekeeping, ["sensor.hall_battery", "hall_linkquality", "Link Quality"]))
    assert not any(map(is_housekeeping, ["battery_power", "air_quality"]))
