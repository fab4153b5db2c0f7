// Package scale has the benchmarks that run in one process, at the limits of Kubernetes.
// Each checks its outcome before it reports, and fails if it misses its target.
package scale
