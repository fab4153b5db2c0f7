# shellcheck shell=bash
# Sourced by the scripts that need programs other than Go. They come from conda-forge, once.

tools=${XDG_CACHE_HOME:-$HOME/.cache}/mooring

# from_conda_forge FOLDER PACKAGE...
from_conda_forge() {
	local prefix=$tools/$1
	shift
	[ -e "$prefix/complete" ] && return
	command -v micromamba >/dev/null || {
		echo "micromamba is needed to install $*: see https://mamba.readthedocs.io" >&2
		exit 1
	}
	rm -rf "$prefix"
	micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@"
	touch "$prefix/complete"
}

# KUBEBUILDER_ASSETS, if set, must have etcd, kube-apiserver, kube-controller-manager and kubectl.
need_kubernetes() {
	[ -n "${KUBEBUILDER_ASSETS:-}" ] && return
	from_conda_forge kubernetes-1.34.3 kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd
	export KUBEBUILDER_ASSETS=$tools/kubernetes-1.34.3/bin
}

need_linter() {
	from_conda_forge golangci-lint-2.12.2 golangci-lint=2.12.2
	PATH=$tools/golangci-lint-2.12.2/bin:$PATH
}
