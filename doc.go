// Package mooring is the vocabulary of a library that attaches and detaches the
// volumes of one storage driver on Kubernetes.
//
// An author implements [Backend] and hands it to package reconciler, or wraps a
// CSI driver with package csi. Package fake tests the result with no cluster.
//
// This package also holds [Judge], the one judgement of a node's state that the
// reconciler, drain and failover share, and [MarkDown], which tells all of them
// that a machine is off.
package mooring
