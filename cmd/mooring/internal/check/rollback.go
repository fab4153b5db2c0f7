package check

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/cmd/mooring/internal/survey"
	"github.com/k8s-mooring/mooring/internal/record"
)

// ownFlags are those that external-attacher refuses.
var ownFlags = []string{"mode", "detach-fences", "force-detach-after", "failover", "failover-on-shutdown", "early-detection", "detection-slack", "max-calls-per-node"}

// obstacles is the list under "Rolling back" in docs/replacing-external-attacher.md.
type obstacles struct{ bridges, deadMounts, taints, orphans, onLostNodes, unprotected, flags []string }

func (c *checker) checkRollback() {
	o := c.obstacles()
	for _, rule := range []struct {
		check                  string
		objects                []string
		result                 Result
		clear, problem, remedy string
	}{
		{"bridges", o.bridges, Failure, "no VolumeAttachment is being replaced", "only Mooring removes these stand-ins", "They last for milliseconds, so check again. If one stays, run mooring status."},
		{"dead-mounts", o.deadMounts, Failure, "no node has a dead mount", "external-attacher would let a kubelet reuse these dead mounts", "Reboot each node, or delete its Node if the machine is gone for good."},
		{"taints", o.taints, Failure, "no node has Mooring's taint", "nothing would remove Mooring's taint from these nodes", "Wait until each is back, or: kubectl taint node NAME " + record.KeyTaint(c.Driver) + "-"},
		{"volumes", o.orphans, Failure, "every VolumeAttachment has its PV", "external-attacher cannot detach these, since their PV is gone or going", "Let Mooring detach them first."},
		{"lost-nodes", o.onLostNodes, Warning, "no volume is on a lost node", "Kubernetes may take these from a machine that still runs", "Bring each node back, or power it off and run mooring mark-down, first."},
		{"finalizers", o.unprotected, Warning, "every attached PV has external-attacher's finalizer", "these PVs lack external-attacher's finalizer, and it needs a PV to detach", "Delete none while it has a VolumeAttachment."},
		{"flags", o.flags, Warning, "the attacher has none of Mooring's own flags", "external-attacher refuses these flags", "Remove them with the image. Applying your manifests without deploy/swap does both."},
	} {
		if len(rule.objects) > 0 {
			c.note(rule.check, rule.result, rule.problem, rule.remedy, rule.objects...)
		} else if rule.check != "flags" || c.attacher != nil {
			c.pass(rule.check, rule.clear)
		}
	}
}

func (c *checker) obstacles() (o obstacles) {
	finalizer := record.Finalizer(c.Driver)
	for _, va := range c.survey.Attachments {
		if survey.DriverOf(va) != c.Driver {
			continue
		}
		name, source := "volumeattachment/"+va.Name, survey.SourceOf(va)
		switch pv := c.survey.Volumes[source]; {
		case va.Spec.Attacher == record.BridgeAttacher:
			o.bridges = append(o.bridges, name)
		case source == "" || !slices.Contains(va.Finalizers, finalizer) || pv != nil && slices.Contains(pv.Finalizers, finalizer):
		case pv == nil || pv.DeletionTimestamp != nil:
			o.orphans = append(o.orphans, name)
		default:
			o.unprotected = append(o.unprotected, "pv/"+source)
		}
		if state := c.survey.Judge(va.Spec.NodeName).State; state != mooring.Live {
			o.onLostNodes = append(o.onLostNodes, name+" on node/"+va.Spec.NodeName+" ("+string(state)+")")
		}
	}
	for _, mount := range c.survey.DeadMounts() {
		if mount.Driver == c.Driver {
			o.deadMounts = append(o.deadMounts, "node/"+mount.Node+" has "+mount.Handle)
		}
	}
	for name, node := range c.survey.Nodes {
		if slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == record.KeyTaint(c.Driver) }) {
			o.taints = append(o.taints, "node/"+name)
		}
	}
	if c.attacher != nil {
		for _, arg := range c.attacher.args {
			if name, _, _ := strings.Cut(strings.TrimLeft(arg, "-"), "="); strings.HasPrefix(arg, "-") && slices.Contains(ownFlags, name) {
				o.flags = append(o.flags, arg)
			}
		}
	}
	return o
}
