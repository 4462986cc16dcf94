#!/bin/sh
# Unpacks Debian's InfluxDB, VictoriaMetrics and Prometheus into build/servers, installing nothing.
what="test servers"
packages="influxdb victoria-metrics prometheus"
programs="influxd victoria-metrics prometheus promtool"
wanted="$packages: $programs"
. "$(dirname "$0")/fetching.sh"

download() {
    apt-get "$@" download $packages
}

unpack() {
    for package in ./*.deb; do dpkg -x "$package" root || return; done
    mkdir servers && (cd root/usr/bin && mv $programs "$work/servers/")
}

is_fetched servers && exit
start_work apt-get dpkg
with_apt download > /dev/null 2>&1 || give_up "apt could not fetch them"
unpack > /dev/null 2>&1 || give_up "they could not be unpacked"
keep servers
