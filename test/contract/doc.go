// Package contract holds the project to what it has published: the stored formats,
// the docs, and the short list of what its core packages import.
package contract
