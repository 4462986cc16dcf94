#!/bin/sh
# Unpacks Debian's Docker, Podman, containerd and systemd-nspawn into build/runtimes, installing
# nothing. The folder is laid out as a root with a merged /usr, ready to be laid over the machine's.
# It never fails: the tests that need a missing program say so themselves.
set -u

wanted="docker.io containerd runc podman conmon systemd-container busybox-static musl"
build=$(cd "$(dirname "$0")/.." && pwd)/build
runtimes=$build/runtimes

[ "$(cat "$runtimes/.packages" 2> /dev/null)" != "$wanted" ] || exit 0

give_up() {
    echo "No test runtimes ($1), so the tests that need them will be skipped, or fail in CI."
    exit 0
}

command -v apt-get > /dev/null && command -v dpkg > /dev/null || give_up "apt is missing"
mkdir -p "$build" && work=$(mktemp -d "$build/.work-XXXXXX") || give_up "cannot write there"
trap 'rm -rf "$work"' EXIT
cd "$work" || give_up "cannot write there"

# The arguments are options for apt. A simulated install names what the machine lacks.
download() {
    plan=$(apt-get "$@" install --simulate --no-install-recommends $wanted) || return
    lacking=$(echo "$plan" | awk '$1 == "Inst" { print $2 }')
    apt-get "$@" download $(printf '%s\n' $wanted $lacking | sort -u)
}

# For when the machine's lists are absent or stale: they are not ours to change.
download_with_private_lists() {
    set -- -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work/cache"
    rm -f ./*.deb
    mkdir -p lists/partial cache && apt-get "$@" update && download "$@"
}

unpack() {
    mkdir -p root/usr/bin root/usr/sbin root/usr/lib && ln -s usr/bin usr/sbin usr/lib root/ || return
    for package in ./*.deb; do
        dpkg --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C root || return
    done
}

{ download || download_with_private_lists; } > /dev/null 2>&1 || give_up "apt could not fetch them"
unpack > /dev/null 2>&1 || give_up "they could not be unpacked"
echo "$wanted" > root/.packages
rm -rf "$runtimes" && mv root "$runtimes" || give_up "cannot write there"
