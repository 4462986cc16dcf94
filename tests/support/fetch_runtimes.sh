#!/bin/sh
# Unpacks Debian's Docker, Podman, containerd, systemd and Slurm into build/runtimes, installing
# nothing. The folder is laid out as a root with a merged /usr, ready to be laid over the machine's.
what="test runtimes"
wanted="docker.io containerd runc podman conmon systemd-container busybox-static musl"
wanted="$wanted containernetworking-plugins slurmctld slurmd slurm-client"
. "$(dirname "$0")/fetching.sh"

# A simulated install names what the machine lacks.
download() {
    plan=$(apt-get "$@" install --simulate --no-install-recommends $wanted) || return
    lacking=$(echo "$plan" | awk '$1 == "Inst" { print $2 }')
    apt-get "$@" download $(printf '%s\n' $wanted $lacking | sort -u)
}

unpack() {
    mkdir -p runtimes/usr/bin runtimes/usr/sbin runtimes/usr/lib || return
    ln -s usr/bin usr/sbin usr/lib runtimes/ || return
    for package in ./*.deb; do
        dpkg --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C runtimes || return
    done
}

is_fetched runtimes && exit
start_work apt-get dpkg
with_apt download > /dev/null 2>&1 || give_up "apt could not fetch them"
unpack > /dev/null 2>&1 || give_up "they could not be unpacked"
keep runtimes
