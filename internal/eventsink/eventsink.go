// Package eventsink records Kubernetes Events without a broadcaster's goroutines.
package eventsink

import (
	"context"
	"fmt"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"

	"github.com/k8s-mooring/mooring/internal/text"
)

const (
	component   = "mooring"
	sendTimeout = 10 * time.Second
	// An Event's name has at most 253 bytes, of which the suffix takes some.
	maxNameStem = 230
)

// Event is one thing to tell the people who watch an object.
type Event struct {
	About   v1.ObjectReference
	Warning bool
	Reason  string
	Action  string
	Note    string
	At      time.Time
}

// Sink sends Events to Recorder, or straight to the API server if that is nil.
type Sink struct {
	Client   kubernetes.Interface
	Recorder events.EventRecorder
}

// Send records one Event. A failure is only logged: nothing may depend on an Event.
func (s Sink) Send(ctx context.Context, e Event) {
	kind, note := v1.EventTypeNormal, text.Line(e.Note)
	if e.Warning {
		kind = v1.EventTypeWarning
	}
	if s.Recorder != nil {
		s.Recorder.Eventf(&e.About, nil, kind, e.Reason, e.Action, "%s", note)
		return
	}
	namespace := e.About.Namespace
	if namespace == "" {
		namespace = metav1.NamespaceDefault
	}
	stem := strings.TrimRight(e.About.Name[:min(len(e.About.Name), maxNameStem)], ".-")
	sendCtx, cancel := context.WithTimeout(ctx, sendTimeout)
	defer cancel()
	_, err := s.Client.EventsV1().Events(namespace).Create(sendCtx, &eventsv1.Event{
		Name:                fmt.Sprintf("%s.%x%s", stem, e.At.UnixMicro(), rand.String(5)),
		EventTime:           metav1.NewMicroTime(e.At),
		ReportingController: component, ReportingInstance: component,
		Regarding: e.About, Type: kind, Reason: e.Reason, Action: e.Action, Note: note,
	}, metav1.CreateOptions{})
	if err != nil && ctx.Err() == nil {
		klog.FromContext(ctx).Error(err, "Cannot record an Event", "reason", e.Reason, "object", klog.KRef(e.About.Namespace, e.About.Name))
	}
}

// Pod refers to a pod.
func Pod(namespace, name string, uid types.UID) v1.ObjectReference {
	return v1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: namespace, Name: name, UID: uid}
}

// Node refers to a Node.
func Node(name string, uid types.UID) v1.ObjectReference {
	return v1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: name, UID: uid}
}

// VolumeAttachment refers to a VolumeAttachment.
func VolumeAttachment(name string, uid types.UID) v1.ObjectReference {
	return v1.ObjectReference{APIVersion: "storage.k8s.io/v1", Kind: "VolumeAttachment", Name: name, UID: uid}
}

// Storage refers to a cluster-scoped object of the storage API group, such as a StorageClass.
func Storage(kind, name string) v1.ObjectReference {
	return v1.ObjectReference{APIVersion: "storage.k8s.io/v1", Kind: kind, Name: name}
}
