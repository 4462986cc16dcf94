#!/bin/sh
# Unpacks Debian's sshd, sudo and subordinate ids, and PyPI's JupyterHub, into build/logins,
# installing nothing. The packages of JupyterHub are for the checkout's Python.
what="sshd and JupyterHub"
debian="openssh-server openssh-client libwrap0 uidmap libsubid4 sudo"
pypi="jupyterhub==5.* jupyter-server==2.* ipykernel==6.* websocket-client==1.*"
python=${PYTHON:-python3}
wanted="$debian $pypi $("$python" --version)"
. "$(dirname "$0")/fetching.sh"

download() {
    apt-get "$@" download $debian
}

unpack() {
    for package in ./*.deb; do dpkg -x "$package" logins || return; done
}

is_fetched logins && exit
python=$("$python" -c 'import sys; print(sys.executable)')
start_work apt-get dpkg
with_apt download > /dev/null 2>&1 || give_up "apt could not fetch them"
unpack > /dev/null 2>&1 || give_up "they could not be unpacked"
"$python" -m pip install --quiet --target logins/hub $pypi > /dev/null 2>&1 ||
    give_up "pip could not fetch them"
keep logins
