package main

func Example() {
	main()
	// Output:
	// A pod comes to n0, whose kubelet mounts its volume.
	//   Attach vol-1, machine i-n0
	// It is replaced by one on n1.
	//   n0 waits: node n0 is Live and has not reported the volume unmounted
	//   n1 waits: the volume is, or may be, attached to node n0
	// The kubelet of n0 unmounts.
	//   Detach vol-1, machine i-n0
	//   Attach vol-1, machine i-n1
}
