#!/bin/bash
# Runs as root in the container that boot.sh starts, and nowhere else: it rewrites /etc.
set -Eeuo pipefail
[[ -f /etc/systemd/system/trial.service ]] || { echo "Start this with boot.sh." >&2; exit 2; }
trap 'echo "FAILED at line $LINENO: $BASH_COMMAND"; journalctl -u softgauge -n 40 --no-pager' ERR
cd /root
config=/etc/softgauge/gateway.yaml
password='s3cret: #1'
login=(-u pi -P "$password")

property() { systemctl show --value --property "$1" softgauge; }
journal() { journalctl --sync; journalctl --unit softgauge --output cat; }
refused() { ! "$@"; }
restarted() { [[ $(property MainPID) != "$1" && $(property ActiveState) == active ]]; }
logged() { [[ $(journal) == *"$1"* ]]; }

scraped() {
    python3 -c 'from urllib.request import urlopen
print(urlopen("http://127.0.0.1:9464/metrics").read().decode())' 2>/dev/null | grep "$1" >/dev/null
}

eventually() {
    local deadline=$((SECONDS + 60))
    until "$@"; do
        ((SECONDS < deadline)) || return 1
        sleep 0.5
    done
}

# Whether a frame sent under that topic comes back with estimates.
answers() {
    local frame
    frame=$(/opt/softgauge/current/bin/python -c 'import json, pathlib, edge.bundle as b
print(json.dumps({s.name: s.mean for s in b.load_bundle(pathlib.Path("bundle")).physical}))')
    mosquitto_rr "${login[@]}" -V 311 -t "$1/one" -e softgauge/shed/one/readings -W 2 -m "$frame" 2>&1 |
        grep '"bands":{"' >/dev/null
}

mosquitto_passwd -b -c /etc/mosquitto/users pi "$password"
chown mosquitto /etc/mosquitto/users
printf 'listener 1883 127.0.0.1\npassword_file /etc/mosquitto/users\n' >/etc/mosquitto/conf.d/a.conf
systemctl stop mosquitto

checkout/systemd/install.sh
install -D -m 644 -t /etc/softgauge/bundle bundle/*
printf 'name: shed\nbundle: bundle\nusername: pi\ninputs:\n  - topic: plant/{asset}\n' >$config
echo "$password" >/etc/softgauge/password
systemctl enable --quiet --now softgauge
echo "ok: installs, and is ready without a broker"

systemctl start mosquitto
eventually answers plant
env CREDENTIALS_DIRECTORY=/etc/softgauge softgauge-edge check -c $config --listen 1 >/dev/null
refused runuser -u softgauge -- test -r /etc/softgauge/password
echo "ok: logs in with a password that only root can read, and publishes estimates"

pid=$(property MainPID)
grep -qP '^Seccomp:\t2' "/proc/$pid/status"
systemd-analyze security --threshold 20 softgauge | tail -1

sed -i 's/plant/barn/' $config
systemctl reload softgauge
eventually answers barn
echo "topik: 1" >>$config
refused systemctl reload softgauge
eventually logged topik
eventually answers barn
[[ $(property MainPID) == "$pid" ]]
echo "ok: reloads in place, and goes on when a reload is refused"

refused systemctl restart softgauge
[[ $(property ActiveState) == failed && $(property ExecMainStatus) == 2 ]]
sed -i '$d' $config
systemctl start softgauge
[[ -n $(ls /var/lib/softgauge) ]]
echo "ok: saves its state, and a mistake in the configuration causes no restart loop"

echo "metrics: 127.0.0.1:9464" >>$config
systemctl reload softgauge
eventually scraped 'softgauge_connected 1.0'
echo "ok: serves metrics from the sandbox"

cp -r bundle later
sed -i "s/^  to: .*/  to: '2030-01-01T00:00:00Z'/" later/sensor_map.yaml
pid=$(property MainPID)
(umask 077 && softgauge-edge activate later -c $config --require-running)
scraped 2030-01-01
softgauge-edge rollback -c $config --require-running
refused scraped 2030-01-01
[[ $(property MainPID) == "$pid" ]]
softgauge-edge activate later -c $config --watch 60 &
eventually scraped 2030-01-01
kill -s KILL "$pid"
refused wait $!
eventually restarted "$pid"
eventually answers barn
refused scraped 2030-01-01
echo "ok: activates and rolls back in place, and goes back by itself after a crash"

for signal in KILL STOP; do
    pid=$(property MainPID)
    kill -s $signal "$pid"
    eventually restarted "$pid"
    eventually answers barn
done
logged "Watchdog timeout"
pid=$(property MainPID)
sleep 35
[[ $(property MainPID) == "$pid" ]]
echo "ok: comes back from a crash and from a hang, and feeds the watchdog when idle"

before=$(readlink /opt/softgauge/current)
settings=$(cat $config /etc/softgauge/password)
touch /var/lib/softgauge/marker
checkout/systemd/install.sh
[[ ! -e $before && -e /var/lib/softgauge/marker ]]
[[ $(cat $config /etc/softgauge/password) == "$settings" ]]
eventually answers barn
echo "ok: upgrades, keeping configuration and state"

before=$(readlink /opt/softgauge/current)
echo 'raise SystemExit("a broken release")' >>checkout/edge/cli.py
refused checkout/systemd/install.sh 2>/dev/null
[[ $(echo /opt/softgauge/release.*) == "$before" ]]
logged "a broken release"
eventually answers barn
echo "ok: goes back to the previous version when the new one does not start"

/opt/softgauge/current/bin/pip install --quiet --no-compile ai-edge-litert
systemctl restart softgauge
eventually answers barn
grep -q ai_edge_litert "/proc/$(property MainPID)/maps"
echo "ok: LiteRT, which later systems get, also runs in the sandbox"

# An authority with no key-usage extension, as mosquitto-tls(7) makes one.
certs=/etc/mosquitto/certs
openssl req -new -x509 -nodes -extensions v3_ca -subj /CN=ca -keyout ca.key -out $certs/ca.crt 2>/dev/null
for name in localhost client; do
    openssl req -new -nodes -subj /CN=$name -keyout $certs/$name.key 2>/dev/null |
        openssl x509 -req -CA $certs/ca.crt -CAkey ca.key -out $certs/$name.crt 2>/dev/null
done
chown mosquitto $certs/localhost.key
printf '%s\n' 'listener 8883 127.0.0.1' 'require_certificate true' "cafile $certs/ca.crt" \
    "certfile $certs/localhost.crt" "keyfile $certs/localhost.key" >/etc/mosquitto/conf.d/b.conf
printf '%s\n' 'broker: mqtts://localhost' \
    "tls: {ca: $certs/ca.crt, certificate: $certs/client.crt, key: 'credential:client.key'}" >>$config
mkdir /etc/systemd/system/softgauge.service.d
printf '[Service]\nLoadCredential=client.key:%s\n' $certs/client.key \
    >/etc/systemd/system/softgauge.service.d/key.conf
systemctl daemon-reload
systemctl restart mosquitto softgauge
eventually answers barn
sed -i 's/barn/yard/' $config
systemctl reload softgauge
eventually answers yard
softgauge-edge activate later -c $config --require-running
echo "ok: connects over TLS with a key that systemd passes, and reloads and activates with it"

systemctl stop softgauge
[[ $(property Result) == success ]]
[[ $(mosquitto_sub "${login[@]}" -t softgauge/shed/status -C 1 -W 5) == offline ]]
refused logged s3cret
echo "ok: stops cleanly, and never logged the password"
echo "all passed"
