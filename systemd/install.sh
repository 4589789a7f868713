#!/bin/bash
# Installs or upgrades the gateway from this checkout:  sudo systemd/install.sh
#
# Each version gets an environment of its own, so the running one is untouched until the new one
# is whole, and comes back if the new one does not start. Configuration and state are never changed.
set -euo pipefail
umask 022

checkout=$(cd "$(dirname "$0")/.." && pwd)
home=/opt/softgauge
config=/etc/softgauge
unit=/etc/systemd/system/softgauge.service
python=/usr/bin/python3

fail() {
    echo "$1" >&2
    exit "${2:-1}"
}

install_system_packages() {
    local missing=() package
    for package in "$@"; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    if ((${#missing[@]})); then
        apt-get update -qq
        apt-get install -y -qq --no-install-recommends "${missing[@]}"
    fi
}

build() {
    local packages=(python3-venv procps tzdata) options=()
    # PyPI has no NumPy or PyYAML for 32-bit ARM.
    if [[ $architecture == armhf ]]; then
        packages+=(python3-numpy python3-yaml)
        options+=(--system-site-packages)
    fi
    install_system_packages "${packages[@]}"
    "$python" -m venv "${options[@]}" "$release"
    local pip=("$release/bin/pip" install --quiet --no-cache-dir --disable-pip-version-check)
    "${pip[@]}" --only-binary :all: -r <(echo "$requirements")
    "${pip[@]}" --no-deps "$checkout"
    "$release/bin/python" -I -c 'import edge.engine.runtime, edge.service.daemon'
    cp "$checkout/systemd/softgauge.service" "$release"
    # Or a power cut could leave the link to a release whose files are empty.
    sync
}

prepare_account() {
    id softgauge &>/dev/null ||
        useradd --system --user-group --home-dir /var/lib/softgauge --shell /usr/sbin/nologin softgauge
    [[ -d $config ]] || install -d -m 750 -g softgauge "$config"
    [[ -e $config/password ]] || install -m 600 /dev/null "$config/password"
}

switch_to() {
    ln -sfn "$1" "$home/next"
    mv -T "$home/next" "$home/current"
    ln -sfn "$home/current/bin/softgauge-edge" /usr/local/bin/softgauge-edge
    install -m 644 "$1/softgauge.service" "$unit"
    systemctl daemon-reload
}

remove_unused_releases() {
    local each
    for each in "$home"/release.*; do
        [[ $each -ef $home/current ]] || rm -rf "$each"
    done
}

(($# == 0)) || fail "Usage: sudo $0   (installs or upgrades the gateway; see docs/install.md)" 2
((EUID == 0)) || fail "Installing needs root: sudo $0" 2
if [[ ! -d /run/systemd/system || ! -x $python ]] || ! command -v dpkg >/dev/null; then
    fail "This needs Raspberry Pi OS or Debian, with systemd and python3. Elsewhere: pip install ." 2
fi

architecture=$(dpkg --print-architecture)
[[ $(uname -m) != armv6l ]] || architecture=armv6l
version=$("$python" -c 'import sys; print(*sys.version_info[:2], sep=".")')
requirements=$("$python" "$checkout/systemd/requirements.py" "$architecture" "$version") || exit 2

mkdir -p "$home"
exec 9>"$home/lock"
flock --nonblock 9 || fail "Another installation is running."
trap remove_unused_releases EXIT
release=$(mktemp -d "$home/release.XXXXXX")
chmod 755 "$release"

echo "Installing for $architecture with Python $version" >&2
build
prepare_account

if systemctl is-active --quiet softgauge; then
    previous=$(readlink "$home/current")
    switch_to "$release"
    if ! systemctl restart softgauge; then
        journalctl --unit softgauge --lines 15 --output cat --no-pager >&2
        switch_to "$previous"
        systemctl restart softgauge || fail "Neither version starts with $config as it is now."
        fail "The new version did not start, so the previous one is running again."
    fi
    echo "Upgraded, and running."
else
    switch_to "$release"
    cat <<END
Installed. With gateway.yaml and a bundle in $config (see docs/install.md):
    sudo env CREDENTIALS_DIRECTORY=$config softgauge-edge check -c $config/gateway.yaml
    sudo systemctl enable --now softgauge
END
fi
