// Package suites has the tests that run twice: on the fake cluster in fake time, and
// on a real API server by test/e2e. So the fake cannot drift from the truth.
package suites

import "github.com/k8s-mooring/mooring/test/harness"

// Case is one test. It must not depend on the length of a Lease, nor take long in real time.
type Case struct {
	Name string
	// NonFencing asks for a cloud whose detach does not stop a writer.
	NonFencing bool
	// Controllers names the parts of kube-controller-manager that it needs on a real server.
	Controllers []string
	Run         func(*harness.H)
}
