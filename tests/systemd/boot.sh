#!/bin/bash
# Boots Debian in a container with no network, where inside.sh installs the gateway and
# puts it through a site's mishaps:  sudo [SUITE=trixie] tests/systemd/boot.sh CACHE_DIR [PYTHON]
#
# Needs debootstrap and systemd-container. PYTHON has the trainer; by default, the one in .venv.
set -euo pipefail
cache=$(realpath -m "${1:?usage: $0 CACHE_DIR [PYTHON]}")
cd "$(dirname "$0")/../.."
python=${2:-.venv/bin/python}
suite=${SUITE:-bookworm}
declare -A versions=([bookworm]=3.11 [trixie]=3.13)

mkdir -p "$cache"
if [[ ! -d $cache/$suite ]]; then
    debootstrap --variant=minbase \
        --include=systemd-sysv,dbus,python3-venv,mosquitto,mosquitto-clients,procps,tzdata,openssl \
        "$suite" "$cache/unfinished"
    mv "$cache/unfinished" "$cache/$suite"
fi
"$python" systemd/requirements.py "$(dpkg --print-architecture)" "${versions[$suite]}" |
    "$python" -m pip download --quiet --dest "$cache/wheels" --only-binary :all: \
        --python-version "${versions[$suite]}" hatchling ai-edge-litert -r /dev/stdin

root=$(mktemp -d "$cache/boot.XXXXXX")
trap 'rm -rf --one-file-system "$root"' EXIT
cp -a "$cache/$suite/." "$root"
echo "127.0.0.1 localhost" >"$root/etc/hosts"
mkdir "$root/root/checkout"
git ls-files -z --cached --others --exclude-standard | xargs -0 cp --parents -t "$root/root/checkout"
cp -r "$cache/wheels" "$root/root"
"$python" -m firmware_sim.cli history -o "$root/root/history.csv"
"$python" -m trainer.cli train "$root/root/history.csv" -o "$root/root/bundle" \
    --physical 8 --regressor lbfr >/dev/null

cat >"$root/etc/systemd/system/trial.service" <<END
[Unit]
Wants=multi-user.target
After=multi-user.target
SuccessAction=poweroff
FailureAction=poweroff

[Service]
Type=oneshot
TimeoutStartSec=15min
Environment=PIP_NO_INDEX=1 PIP_FIND_LINKS=/root/wheels
ExecStart=/root/checkout/tests/systemd/inside.sh
StandardOutput=file:/root/trial.log
END
systemd-nspawn --quiet --directory "$root" --machine softgauge-trial --private-network \
    --register=no --keep-unit --link-journal=no --boot -- --unit=trial.service >/dev/null
cat "$root/root/trial.log"
grep -qx "all passed" "$root/root/trial.log"
