package check

import (
	"fmt"
	"slices"
	"strings"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/k8s-mooring/mooring/cmd/mooring/internal/page"
	"github.com/k8s-mooring/mooring/cmd/mooring/internal/survey"
	"github.com/k8s-mooring/mooring/internal/nodes"
	"github.com/k8s-mooring/mooring/reconciler"
)

// tested is the release of Kubernetes that the end-to-end tests run.
var tested = version.MajorMinor(1, 34)

func (c *checker) checkVersion() {
	info, err := c.client.Discovery().ServerVersionWithContext(c.ctx)
	if err != nil {
		c.unchecked("version", err)
		return
	}
	message := "Kubernetes " + info.GitVersion + "; Mooring is tested on " + tested.String()
	if v, err := version.ParseGeneric(info.GitVersion); err != nil || v.LessThan(tested) {
		c.note("version", Warning, message, "Try it on a test cluster of this version first.")
		return
	}
	c.pass("version", message)
}

// checkDriver returns false if the cluster knows no such driver.
func (c *checker) checkDriver() bool {
	var known []string
	for _, csiNode := range c.survey.CSINodes {
		if csiNode == nil {
			continue
		}
		for _, d := range csiNode.Spec.Drivers {
			known = append(known, d.Name)
		}
	}
	for _, va := range c.survey.Attachments {
		known = append(known, survey.DriverOf(va))
	}
	switch {
	case c.caches.Object == nil && !slices.Contains(known, c.Driver):
		c.note("driver", Failure, "no CSIDriver, CSINode or VolumeAttachment names "+c.Driver, "Check the name against kubectl get csidrivers.", known...)
		return false
	case c.caches.Object == nil:
		c.pass("driver", "there is no CSIDriver, which means that its volumes need attaching")
	case !c.caches.Desired.AttachRequired():
		c.note("driver", Warning, "the CSIDriver has attachRequired: false, so there is nothing to attach", "Keep the driver as it is, unless you want failover alone.")
	default:
		c.pass("driver", "the CSIDriver exists, and its volumes need attaching")
	}
	return true
}

func (c *checker) checkNodeIDs() {
	var identified int
	var halfRegistered, needed, idle []string
	for name := range c.survey.Nodes {
		csiNode := c.survey.CSINodes[name]
		if csiNode == nil {
			csiNode = &storagev1.CSINode{}
		}
		switch id, _ := nodes.ID(csiNode, c.Driver); {
		case id != "":
			identified++
		case slices.ContainsFunc(csiNode.Spec.DriverRegistrations, func(r storagev1.CSINodeDriverRegistration) bool { return r.Name == c.Driver }):
			halfRegistered = append(halfRegistered, "node/"+name)
		case len(slices.Collect(c.caches.Desired.On(name))) > 0:
			needed = append(needed, "node/"+name)
		default:
			idle = append(idle, "node/"+name)
		}
	}
	if halfRegistered != nil {
		c.note("node-ids", Failure, "the driver is only in driverRegistrations on "+page.Count(len(halfRegistered), "node")+", and Mooring does not complete such a CSINode",
			"Keep external-attacher for this driver, or turn off the feature gate CSIControllerGetNodeInfo.", halfRegistered...)
	}
	if needed != nil {
		c.note("node-ids", Warning, "pods want its volumes on "+page.Count(len(needed), "node")+" with no node ID, where nothing can be attached", "Start the driver's node plugin there.", needed...)
	}
	message := fmt.Sprintf("%d of %d nodes have a node ID for the driver", identified, len(c.survey.Nodes))
	if identified == 0 {
		c.note("node-ids", Warning, message, "Start the driver's node plugin.")
	} else if halfRegistered == nil && needed == nil {
		c.note("node-ids", Pass, message, "", idle...)
	}
}

// stockController says whether Kubernetes' attach/detach controller runs, and how that is known.
// A managed control plane shows no pods, and always runs it.
func (c *checker) stockController() (runs bool, evidence string) {
	for key, pod := range c.survey.Pods {
		if key.Namespace != metav1.NamespaceSystem || !strings.HasPrefix(key.Name, "kube-controller-manager") || len(pod.Spec.Containers) == 0 {
			continue
		}
		line := strings.Join(slices.Concat(pod.Spec.Containers[0].Command, pod.Spec.Containers[0].Args), " ")
		_, list, given := strings.Cut(strings.Replace(line, "--controllers ", "--controllers=", 1), "--controllers=")
		list, _, _ = strings.Cut(list, " ")
		has := func(prefix string) bool {
			return slices.ContainsFunc(strings.Split(list, ","), func(name string) bool {
				return name == prefix+"attachdetach" || name == prefix+"persistentvolume-attach-detach-controller"
			})
		}
		return !given || has("") || strings.Contains(list, "*") && !has("-"), "by the flags of pod " + key.String()
	}
	return true, "as far as can be seen"
}

func (c *checker) checkMode() {
	runs, evidence := c.stockController()
	fits, message := reconciler.Sidecar, "Kubernetes' attach/detach controller runs, "
	if !runs {
		fits, message = reconciler.Standalone, "Kubernetes' attach/detach controller is off, "
	}
	if message += evidence + ", so --mode=" + string(fits) + " fits"; fits == c.settings.Policy.Mode {
		c.pass("mode", message)
	} else {
		c.note("mode", Warning, message, "Pass that, unless you know better. The wrong mode is noisy, but never unsafe.")
	}
}

func (c *checker) checkLease() {
	var active []string
	for _, l := range c.leaders {
		if l.Active {
			active = append(active, l.Namespace+"/"+l.Holder)
		}
	}
	switch a := c.attacher; {
	case len(active) > 1:
		c.note("lease", Failure, "attachers in several namespaces each hold a Lease, so all of them act", "Stop all but one, or give them one --leader-election-namespace.", active...)
	case a != nil && !c.settings.Elects && a.mayOverlap:
		c.note("lease", Failure, "there is no --leader-election, so a rollout would run two attachers at once", "Add --leader-election first. Or run one replica, with the Recreate strategy.")
	case a != nil && !c.settings.Elects:
		c.pass("lease", "there is no leader election, and one replica runs at a time")
	case len(active) == 1:
		c.pass("lease", "held by "+active[0]+"; both programs use this Lease, so a rollout never runs both")
	default:
		c.note("lease", Warning, "no attacher holds the driver's Lease", "If one should be running, read its log.")
	}
}
