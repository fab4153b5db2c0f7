package record

import (
	"encoding/json"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/k8s-mooring/mooring/internal/patch"
)

// DownMark says that a machine was powered off. It holds the node's own last
// timestamps, which are only ever tested for equality, so no two clocks are compared.
type DownMark struct {
	Version   int       `json:"v"`
	NodeUID   types.UID `json:"nodeUID"`
	BootID    string    `json:"bootID"`
	Renewal   time.Time `json:"leaseRenewTime"`
	Heartbeat time.Time `json:"lastHeartbeatTime"`
}

// DeadMounts lists the volumes that were detached by force in one boot of a machine.
type DeadMounts struct {
	Version int      `json:"v"`
	BootID  string   `json:"bootID"`
	Handles []string `json:"handles"`
}

// Verdict is a state that the leader has found ahead of Kubernetes, for commands that have
// no history to find it by. It is only ever displayed, and holds while the Lease has this renewTime.
type Verdict struct {
	Version int       `json:"v"`
	State   string    `json:"state"`
	Renewal time.Time `json:"leaseRenewTime"`
}

// Wait says what a VolumeAttachment waits for. It is only ever displayed.
type Wait struct {
	Reason  string    `json:"reason"`
	Node    string    `json:"node"`
	Message string    `json:"message"`
	Remedy  string    `json:"remedy"`
	Since   time.Time `json:"since,omitzero"`
}

// NoteVersion is the Version of each note that has one.
const NoteVersion = 1

// Note is an annotation's value that has no checksum.
type Note interface {
	DownMark | DeadMounts | Verdict | Wait
}

// Format returns a note as an annotation's value.
func Format[T Note](note T) string { return string(patch.JSON(note)) }

// Parse reads an annotation's value. One that is missing or damaged gives the zero note.
func Parse[T Note](text string) T {
	var note T
	if text == "" || json.Unmarshal([]byte(text), &note) != nil {
		return *new(T)
	}
	return note
}
