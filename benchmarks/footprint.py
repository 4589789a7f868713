"""What the gateway costs a machine: `python -m benchmarks.footprint [PART...]`.

The real daemon runs behind Mosquitto, with a 50-sensor bundle of the simulated plant. The parts
are memory, corrected, oversized and timing.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import softgauge
from edge.bundle import load_bundle
from firmware_sim.plant import simulate
from testbed.daemon import Daemon
from testbed.machines import machines
from testbed.mosquitto import Broker, Peer, wait_for
from trainer.export.folder import write_bundle
from trainer.fleet.profiles import profile_in, with_profiles
from trainer.history.options import ReadOptions
from trainer.history.read import read_history
from trainer.train import Options, train

TRAINING_ROWS = 3000
PLANT = simulate(TRAINING_ROWS + 2000, sensors=50)
STATUS, STATS = "softgauge/shed/status", "softgauge/shed/stats"
IDLE_SECONDS = 20


def make_bundle(folder: Path) -> Path:
    PLANT.rows(0, TRAINING_ROWS).write_csv(folder / "history.csv")
    history = read_history([folder / "history.csv"], ReadOptions(timezone="UTC"))
    write_bundle(train(history, Options(physical=12)), folder / "bundle")
    return folder / "bundle"


def make_fleet_bundle(folder: Path, assets: int, sensors: int) -> Path:
    """Each asset has its own copy of the profile of one of four trained machines."""
    table = machines(4, TRAINING_ROWS, sensors, difference=0)
    small = softgauge.train(
        table, physical=sensors // 4, asset_column="asset", timezone="UTC"
    ).bundle
    members = {str(asset): profile_in(small, 1 + asset % 4) for asset in range(assets)}
    large = with_profiles(small, profile_in(small, 0), members, small.fleet.evidence)
    (bundle := folder / f"fleet-{sensors}").mkdir()
    for name, content in large.files().items():
        (bundle / name).write_bytes(content)
    return bundle


def mebibytes(daemon: Daemon, key: str) -> float:
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(status.split(f"{key}:")[1].split()[0]) / 1024


def cpu_seconds(daemon: Daemon) -> float:
    """Of all its threads, to the nanosecond. The id is that of `clock_getcpuclockid`."""
    return time.clock_gettime(~daemon.process.pid << 3 | 2)


def feed(peer: Peer, bundle: Path, assets: int, rows: int) -> None:
    """Every asset's frame at once, and the next round when those have been answered."""
    columns = {each.name: PLANT.names.index(each.name) for each in load_bundle(bundle).physical}
    for row in range(TRAINING_ROWS, TRAINING_ROWS + rows):
        payload = {name: PLANT.values[row, column] for name, column in columns.items()}
        peer.messages.clear()
        for asset in range(assets):
            peer.publish(f"plant/{asset}", {"time": float(PLANT.times[row]), **payload})
        while len(peer.messages) < assets:
            time.sleep(0.001)


def memory(folder: Path, bundle: Path, sizes=((1, 2000), (100, 200), (1000, 100))) -> None:
    print("| Assets | Frames each | Running, MiB | After a reload, MiB | Peak, MiB |")
    print("|---|---|---|---|---|")
    for assets, rows in sizes:
        site = folder / f"{bundle.name}-{assets}"
        site.mkdir()
        with (
            Broker(site) as broker,
            Peer(broker, [STATUS, "softgauge/shed/+/readings"]) as peer,
            Daemon(site, broker, bundle, state="state", stats_every=5) as daemon,
        ):
            peer.wait(STATUS)
            feed(peer, bundle, assets, rows)
            running = mebibytes(daemon, "VmRSS")
            daemon.reload()
            daemon.says("reloaded")
            resident, peak = mebibytes(daemon, "VmRSS"), mebibytes(daemon, "VmHWM")
        print(f"| {assets:,} | {rows:,} | {running:.1f} | {resident:.1f} | {peak:.1f} |")


def corrected(folder: Path, _: Path) -> None:
    for sensors in (24, 50):
        print(f"{sensors} sensors\n")
        memory(folder, make_fleet_bundle(folder, 1000, sensors), [(1000, 100)])


def oversized(folder: Path, bundle: Path) -> None:
    print("| Message, MiB | Broker's limit | Before, MiB | Peak, MiB | After, MiB |")
    print("|---|---|---|---|---|")
    limit = "message_size_limit 262144"
    for size, setting in ((1, ""), (16, ""), (255, ""), (255, limit)):
        with (
            Broker(folder, f"allow_anonymous true\n{setting}") as broker,
            Peer(broker, [STATUS, "softgauge/shed/+/readings"]) as peer,
            Daemon(folder, broker, bundle) as daemon,
        ):
            peer.wait(STATUS)
            before = mebibytes(daemon, "VmRSS")
            peer.publish("plant/0", bytes(size << 20))
            feed(peer, bundle, 1, 1)  # answered only after the large message has been handled
            peak, after = mebibytes(daemon, "VmHWM"), mebibytes(daemon, "VmRSS")
        print(f"| {size} | {setting or 'none'} | {before:.0f} | {peak:.0f} | {after:.0f} |")


def timing(folder: Path, bundle: Path) -> None:
    print("| What | Measured |\n|---|---|")
    with Broker(folder) as broker:
        with Peer(broker, [STATUS, "softgauge/shed/+/readings"]) as peer:
            began = time.monotonic()
            daemon = Daemon(folder, broker, bundle, state="state", stats_every=5).start()
            peer.wait(STATUS)
            print(f"| From start to `online` | {time.monotonic() - began:.2f} s |")
            feed(peer, bundle, 1, 100)
            before = cpu_seconds(daemon)
            time.sleep(IDLE_SECONDS)
            print(f"| Idle | {(cpu_seconds(daemon) - before) / IDLE_SECONDS:.2%} of a core |")

        broker.kill()
        time.sleep(15)  # for the back-off to reach its longest
        broker.start()
        began = time.monotonic()
        with Peer(broker, [STATUS]) as peer:
            wait_for(lambda: peer.messages)
            print(f"| From the broker's return to `online` | {time.monotonic() - began:.2f} s |")

        broker.freeze()
        began = time.monotonic()
        daemon.stop()
        print(f"| To stop, with the broker frozen | {time.monotonic() - began:.2f} s |")


def main() -> None:
    every = [memory, corrected, oversized, timing]
    parts = [part for part in every if part.__name__ in sys.argv] or every
    with TemporaryDirectory() as scratch:
        bundle = make_bundle(Path(scratch))
        for part in parts:
            part(Path(scratch), bundle)
            print()


if __name__ == "__main__":
    main()
