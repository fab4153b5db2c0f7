// Package mooring is the vocabulary of a library that attaches and detaches the
// volumes of one storage driver on Kubernetes.
//
// An author implements [Backend] and hands it to package reconciler, or wraps a
// CSI driver with package csi. Package fake tests the result with no cluster.
//
// [MarkDown] tells the reconciler, drain and failover that a machine is off.
package mooring
