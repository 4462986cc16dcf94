#!/bin/sh
# Puts conda-forge's Kubernetes, etcd, Helm and Apptainer in build/cluster, installing nothing.
what="Kubernetes and Apptainer"
# Later kubelets refuse cgroup v1 and containerd 1.6.
wanted="kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 etcd kubernetes-helm=4"
wanted="$wanted apptainer=1.4"
. "$(dirname "$0")/fetching.sh"

download() {
    micromamba create --yes --no-rc --root-prefix "$work/mamba" --prefix "$work/root" \
        --override-channels --channel conda-forge $wanted
}

unpack() {
    mkdir cluster || return
    for program in etcd helm kubectl kubelet kube-apiserver kube-controller-manager kube-scheduler; do
        mv "root/bin/$program" cluster/ || return
    done
    # Apptainer finds its parts from where it is. This leaves out those for SIF files.
    mkdir cluster/apptainer &&
        (cd root && cp -a --parents bin/apptainer etc/apptainer libexec/apptainer var/apptainer \
            lib/libseccomp.so* ../cluster/apptainer)
}

is_fetched cluster && exit
start_work micromamba
# With a home of its own, since it lists each environment that it makes there.
HOME=$work download > /dev/null 2>&1 || give_up "micromamba could not fetch them"
unpack > /dev/null 2>&1 || give_up "they could not be unpacked"
keep cluster
