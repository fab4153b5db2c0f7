# shellcheck shell=bash
# Sourced by the scripts that need programs other than Go. Each is installed once.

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
# The tests with real kubelets also need kubelet and kube-scheduler.
need_kubernetes() {
	[ -n "${KUBEBUILDER_ASSETS:-}" ] && return
	from_conda_forge kubernetes-1.34.3 kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd
	export KUBEBUILDER_ASSETS=$tools/kubernetes-1.34.3/bin
}

# What real kubelets run on. It needs root on Debian.
need_containers() {
	command -v containerd >/dev/null && command -v ip >/dev/null && [ -x /usr/lib/cni/ptp ] && return
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends containerd containernetworking-plugins iproute2
}

# The linter is built here, since it can read only a standard library as old as its own.
need_linter() {
	local bin=$tools/golangci-lint-2.16.0/bin
	[ -x "$bin/golangci-lint" ] || GOBIN=$bin go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.16.0
	PATH=$bin:$PATH
}

# Debian's package is only unpacked, since installing it would start a server. conda-forge's has no promtool.
need_promtool() {
	command -v promtool >/dev/null && return
	local prefix=$tools/promtool
	PATH=$prefix/usr/bin:$PATH
	[ -x "$prefix/usr/bin/promtool" ] && return
	mkdir -p "$prefix"
	(
		cd "$prefix" || exit
		apt-get download -qq prometheus || { apt-get update -qq && apt-get download -qq prometheus; }
		dpkg-deb --fsys-tarfile prometheus_*.deb | tar -x ./usr/bin/promtool
		rm prometheus_*.deb
	)
}

need_gremlins() {
	local bin=$tools/gremlins-0.6.0/bin
	[ -x "$bin/gremlins" ] || GOBIN=$bin go install github.com/go-gremlins/gremlins/cmd/gremlins@v0.6.0
	PATH=$bin:$PATH
}
