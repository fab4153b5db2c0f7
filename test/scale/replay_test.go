package scale

import (
	"context"
	"io"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strconv"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
)

// recording is a folder with a cluster's lists, a page to a file, as an API server would send them.
// It takes the fake's place where that one's copying, and the collection of its heap, would be most of what is timed.
type recording string

// replay puts a real client, which reads a recording, in the place of the fake API.
func (c *cluster) replay() {
	r, core, storage := recording(c.b.TempDir()), c.CoreV1(), c.StorageV1()
	save(r, "pods", core.Pods("").List)
	save(r, "persistentvolumeclaims", core.PersistentVolumeClaims("").List)
	save(r, "persistentvolumes", core.PersistentVolumes().List)
	save(r, "nodes", core.Nodes().List)
	save(r, "csinodes", storage.CSINodes().List)
	save(r, "csidrivers", storage.CSIDrivers().List)
	save(r, "storageclasses", storage.StorageClasses().List)
	save(r, "volumeattachments", storage.VolumeAttachments().List)
	save(r, "leases", c.CoordinationV1().Leases("").List)
	c.Interface = kubernetes.NewForConfigOrDie(&rest.Config{Host: "recording.invalid", Transport: r, QPS: -1, ContentType: runtime.ContentTypeProtobuf})
}

func save[L runtime.Object](r recording, resource string, list func(context.Context, metav1.ListOptions) (L, error)) {
	encoder, options := protobuf.NewSerializer(scheme.Scheme, scheme.Scheme), metav1.ListOptions{Limit: 500}
	for name, n := resource, 1; n == 1 || options.Continue != ""; name, n = resource+strconv.Itoa(n), n+1 {
		page := must(list(context.Background(), options))
		position := must(meta.ListAccessor(page))
		if options.Continue = position.GetContinue(); options.Continue != "" {
			position.SetContinue(strconv.Itoa(n))
		}
		kinds, _, err := scheme.Scheme.ObjectKinds(page)
		check(err)
		page.GetObjectKind().SetGroupVersionKind(kinds[0])
		check(os.WriteFile(filepath.Join(string(r), name), must(runtime.Encode(encoder, page)), 0o600))
	}
}

// RoundTrip answers a list with its page, and a watch with silence.
func (r recording) RoundTrip(request *http.Request) (*http.Response, error) {
	reply := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {runtime.ContentTypeProtobuf}}}
	query := request.URL.Query()
	if query.Has("watch") {
		reply.Body, _ = io.Pipe()
		return reply, nil
	}
	page, err := os.Open(filepath.Join(string(r), path.Base(request.URL.Path)+query.Get("continue")))
	reply.Body = page
	return reply, err
}
