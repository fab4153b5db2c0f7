package explain

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/cmd/mooring/internal/page"
	"github.com/k8s-mooring/mooring/cmd/mooring/internal/survey"
	"github.com/k8s-mooring/mooring/internal/pods"
	"github.com/k8s-mooring/mooring/internal/record"
)

// LostNode is a node that is not Live.
type LostNode struct {
	survey.Node
	// Pods are those there that bear on the subject.
	Pods   []StrandedPod `json:"pods,omitempty"`
	Remedy string        `json:"remedy"`
}

// StrandedPod is a pod on a node that is not Live.
type StrandedPod struct {
	// Name is namespace/name.
	Name string `json:"name"`
	// Outlook says what will happen to it if nobody acts.
	Outlook string `json:"outlook"`
}

func (r *reading) judgeNodes() {
	for _, volume := range r.report.Volumes {
		for _, e := range volume.Nodes {
			r.nodes = append(r.nodes, e.Node)
		}
	}
	slices.Sort(r.nodes)
	for _, name := range slices.Compact(r.nodes) {
		n := LostNode{Node: r.Judge(name)}
		if n.State == mooring.Live {
			continue
		}
		n.Remedy = remedy(n.Node)
		for key, pod := range r.Pods {
			if pod.Spec.NodeName == name && !pods.Finished(pod) && (len(r.Uses(pod)) > 0 || r.report.Kind == Pod) {
				n.Pods = append(n.Pods, StrandedPod{Name: key.String(), Outlook: outlook(pod, n.Node, failingOver(r.Nodes[name]))})
			}
		}
		slices.SortFunc(n.Pods, func(a, b StrandedPod) int { return strings.Compare(a.Name, b.Name) })
		r.report.Nodes = append(r.report.Nodes, n)
	}
}

func remedy(n survey.Node) string {
	switch {
	case n.State == mooring.Suspect:
		return "Wait: within a minute it is Live or Unreachable."
	case n.State == mooring.Down:
		return "To free what is left on it: mooring mark-down " + n.Name
	case n.Braked:
		return "Most nodes are silent, so look at the control plane and the network first. Or, " + survey.MarkDownCommand(n.Name)
	default:
		return "Bring the node back. Or, " + survey.MarkDownCommand(n.Name)
	}
}

// failingOver reports whether a node, which may be nil, has the taint that failover sets before it deletes a pod.
func failingOver(node *v1.Node) bool {
	return node != nil && slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool {
		return strings.HasPrefix(t.Key, record.KeyTaint("")) && t.Value != record.TaintDeadMount
	})
}

func outlook(pod *v1.Pod, n survey.Node, failingOver bool) string {
	const stuck = "nothing will happen by itself"
	owner, terminating := metav1.GetControllerOfNoCopy(pod), pod.DeletionTimestamp != nil
	switch {
	case n.State == mooring.Suspect:
		return "may still be running"
	case n.State == mooring.Vanished:
		return "is removed by Kubernetes about a minute after its Node"
	case n.Proof == mooring.ProofTaint:
		return "is removed by Kubernetes, unless it tolerates the out-of-service taint"
	case pods.OwnedByDaemonSet(pod) || pods.Mirror(pod):
		return "belongs to this node, and stays"
	case terminating && failingOver:
		return "is Terminating; if failover deleted it, it goes once its volumes are detached, and otherwise " + stuck
	case owner != nil && owner.Kind == "StatefulSet" && terminating:
		return "stays Terminating, since its kubelet cannot confirm that it stopped, and its StatefulSet makes no other until it is gone: " + stuck
	case owner != nil && owner.Kind == "StatefulSet":
		return "is never replaced by its StatefulSet on a silent node: unless failover takes it, " + stuck
	case terminating:
		return "stays Terminating, since its kubelet cannot confirm that it stopped; its volumes are not held for it"
	case owner == nil:
		return "has no controller to replace it: " + stuck
	default:
		return "keeps its volumes until failover takes it or Kubernetes evicts it, by default after five minutes"
	}
}

func (n LostNode) write(p *page.Page) {
	p.Gap()
	p.Line(0, "node "+n.Name+" is "+string(n.State)+": "+n.Grounds)
	if n.Early {
		p.Line(1, "Mooring's leader found this; Kubernetes has yet to notice")
	}
	if n.Braked {
		p.Line(1, "the outage brake is on, so nothing is taken from it without proof that it is off")
	}
	for _, pod := range n.Pods {
		p.Line(1, "pod "+pod.Name+" "+pod.Outlook)
	}
	p.Line(1, "remedy: "+n.Remedy)
}
