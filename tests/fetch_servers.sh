#!/bin/sh
# Unpacks Debian's InfluxDB, VictoriaMetrics and Prometheus into build/servers, installing nothing.
# It never fails: the tests that need a missing server say so themselves.
set -u

servers=$(cd "$(dirname "$0")/.." && pwd)/build/servers

wanted=
for pair in influxdb:influxd victoria-metrics:victoria-metrics prometheus:prometheus; do
    [ -x "$servers/${pair#*:}" ] || wanted="$wanted $pair"
done
[ -n "$wanted" ] || exit 0

give_up() {
    echo "No test servers ($1), so the tests that need them will be skipped, or fail in CI."
    exit 0
}

command -v apt-get > /dev/null && command -v dpkg > /dev/null || give_up "apt is missing"
mkdir -p "$servers" && work=$(mktemp -d "$servers/.work-XXXXXX") || give_up "cannot write there"
trap 'rm -rf "$work"' EXIT
cd "$work" || give_up "cannot write there"

private_apt() {
    apt-get -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work/cache" "$@"
}

download() {
    apt-get download "$1" && return
    # The machine's lists are absent or stale, and are not ours to change.
    [ -d lists ] || { mkdir -p lists/partial cache && private_apt update; }
    private_apt download "$1"
}

failed=
for pair in $wanted; do
    package=${pair%:*} program=${pair#*:}
    {
        download "$package" && dpkg -x "$package"_*.deb "$package" &&
            mv "$package/usr/bin/$program" "$servers/"
    } > /dev/null 2>&1 || failed="$failed $package"
done
[ -z "$failed" ] || give_up "apt could not fetch$failed"
