package main

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/cmd/mooring/internal/page"
	"github.com/k8s-mooring/mooring/drain"
)

// drainReport is the document of a drain or of its dry run. Its JSON form is documented.
type drainReport struct {
	Nodes []drainedNode `json:"nodes"`
}

type drainedNode struct {
	Name    string            `json:"name"`
	State   mooring.NodeState `json:"state,omitempty"`
	Outcome drain.Outcome     `json:"outcome,omitempty"`
	// Pods and Volumes are those that block. A dry run has every pod.
	Pods    []drainedPod `json:"pods,omitempty"`
	Volumes []string     `json:"volumes,omitempty"`
}

type drainedPod struct {
	Namespace string          `json:"namespace"`
	Name      string          `json:"name"`
	Fate      drain.Fate      `json:"fate,omitempty"`
	Reason    drain.PodReason `json:"reason,omitempty"`
	Detail    string          `json:"detail,omitempty"`
}

func (r *drainReport) add(result drain.Result) {
	node := drainedNode{Name: result.Node.Name, State: result.NodeState, Outcome: result.Outcome}
	for _, pod := range result.Pods {
		node.Pods = append(node.Pods, drainedPod{Namespace: pod.Namespace, Name: pod.Name, Reason: pod.Reason, Detail: pod.Detail})
	}
	for _, volume := range result.Volumes {
		node.Volumes = append(node.Volumes, volume.Name)
	}
	r.Nodes = append(r.Nodes, node)
}

// forecast is the dry run. It fails if the drain could not finish without another flag.
func (o *drainOptions) forecast(ctx context.Context, cmd *cobra.Command, drainer *drain.Drainer, nodes []drain.Node) error {
	var report drainReport
	var p page.Page
	blocking := 0
	for _, node := range nodes {
		forecast, err := drainer.DryRun(ctx, node)
		if err != nil {
			return err
		}
		if forecast.NodeState == "" {
			return noSuchNode(node)
		}
		p.Line(0, "node/"+node.Name+" would be cordoned (dry run)")
		if forecast.Lost {
			p.Line(1, "it is "+string(forecast.NodeState)+", so neither its pods nor their volumes would be waited for")
		}
		entry := drainedNode{Name: node.Name, State: forecast.NodeState}
		for _, pod := range forecast.Pods {
			entry.Pods = append(entry.Pods, drainedPod{pod.Namespace, pod.Name, pod.Fate, pod.Reason, pod.Detail})
			if p.Line(1, "pod "+pod.Namespace+"/"+pod.Name+" "+fateWords(pod)); pod.Fate == drain.FateBlocks {
				blocking++
			}
		}
		report.Nodes = append(report.Nodes, entry)
	}
	if err := show(cmd, *o.output, report, p.String()); err != nil || blocking == 0 {
		return err
	}
	return errors.New(page.Count(blocking, "pod") + " would block the drain")
}

func fateWords(pod drain.PodFate) string {
	switch {
	case pod.Reason != "":
		return strings.TrimSpace(podAdvice[pod.Reason] + " " + pod.Detail)
	case pod.Fate == drain.FateStays:
		return "would stay"
	case pod.Fate == drain.FateLeaving:
		return "is already terminating"
	case pod.Order > 0:
		return "would be evicted after the others"
	default:
		return "would be evicted"
	}
}
