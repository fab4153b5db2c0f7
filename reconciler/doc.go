// Package reconciler decides where each volume of one driver should go, and takes it there.
//
// Most programs need only [New] and [Controller.Start]. The Controller feeds a
// desiredstate.Cache and an actualstate.Cache from the API server, passes them to
// [Decide], and carries out each [Step] through a mooring.Backend.
//
// Decide is pure, so a program can also run it in a loop of its own. That loop then
// owes the ordering that docs/embedding.md describes, as examples/ownloop does.
package reconciler
