// Package fake is a cloud and a Kubernetes cluster in memory, for testing storage controllers.
//
// A [Cloud] is a mooring.Backend with machines, latency, limits and faults. It knows
// where each disk really is, and reports every [Violation].
//
// A [Cluster] is a kubernetes.Interface with kubelets that do the real volume handshake,
// and the parts of the control plane that matter when a node is lost. Under
// testing/synctest, ten minutes of its time take a few milliseconds.
//
// An [API] is the API server alone.
package fake
