// Package simulation tests Mooring's promises. It runs the real controllers on the fake
// cluster through seeded histories of faults, and kills them at every step of each operation.
// A checker that shares no code with them judges every API change and backend call.
package simulation
