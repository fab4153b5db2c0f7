package check

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/k8s-mooring/mooring/cmd/mooring/internal/survey"
	"github.com/k8s-mooring/mooring/reconciler"
)

// attacher is the container that runs external-attacher or Mooring.
type attacher struct {
	types.NamespacedName
	kind, account string
	args          []string
	isMooring     bool
	// mayOverlap is true if two of its pods can run at once.
	mayOverlap bool
	// namesDriver is true if the driver's name is anywhere in its pod.
	namesDriver bool
}

func (a *attacher) String() string { return a.kind + " " + a.NamespacedName.String() }

func (c *checker) listAttachers() (all []*attacher, _ error) {
	apps := c.client.AppsV1()
	deployments, err := survey.List[*appsv1.Deployment](c.ctx, apps.Deployments(c.Attacher.Namespace), "")
	if err != nil {
		return nil, err
	}
	sets, err := survey.List[*appsv1.StatefulSet](c.ctx, apps.StatefulSets(c.Attacher.Namespace), "")
	add := func(kind, namespace, name string, pod *v1.PodSpec, mayOverlap bool) {
		if a := attacherIn(pod); a != nil && (c.Attacher.Name == "" || c.Attacher.Name == name) {
			a.kind, a.Namespace, a.Name, a.mayOverlap, a.namesDriver = kind, namespace, name, mayOverlap, strings.Contains(pod.String(), c.Driver)
			all = append(all, a)
		}
	}
	for _, d := range deployments {
		add("Deployment", d.Namespace, d.Name, &d.Spec.Template.Spec, ptr.Deref(d.Spec.Replicas, 1) > 1 || d.Spec.Strategy.Type != appsv1.RecreateDeploymentStrategyType)
	}
	for _, s := range sets {
		add("StatefulSet", s.Namespace, s.Name, &s.Spec.Template.Spec, ptr.Deref(s.Spec.Replicas, 1) > 1)
	}
	return all, err
}

func attacherIn(pod *v1.PodSpec) *attacher {
	for _, container := range pod.Containers {
		program, args := path.Base(container.Image), container.Args
		if len(container.Command) > 0 {
			program, args = program+" "+path.Base(container.Command[0]), slices.Concat(container.Command[1:], args)
		}
		if !strings.Contains(program+" "+container.Name, "attacher") && !strings.Contains(program, "mooring") {
			continue
		}
		var variables []string
		for _, env := range container.Env {
			if env.ValueFrom == nil {
				variables = append(variables, "$("+env.Name+")", env.Value)
			}
		}
		a := &attacher{account: cmp.Or(pod.ServiceAccountName, "default"), isMooring: strings.Contains(program, "mooring")}
		for _, arg := range args {
			a.args = append(a.args, strings.NewReplacer(variables...).Replace(arg))
		}
		return a
	}
	return nil
}

// findAttacher has to infer which one is the driver's, since only the socket knows for sure.
func (c *checker) findAttacher() error {
	candidates, err := c.listAttachers()
	if err != nil {
		c.unchecked("attacher", err)
		return nil
	}
	if c.Attacher.Name != "" && len(candidates) == 0 {
		return fmt.Errorf("there is no Deployment or StatefulSet %s with a container that runs csi-attacher or mooring", c.Attacher)
	}
	leads := func(a *attacher, byName bool) bool {
		return slices.ContainsFunc(c.leaders, func(l survey.Leader) bool {
			return l.Namespace == a.Namespace && (!byName || strings.HasPrefix(l.Holder, a.Name+"-"))
		})
	}
	for _, clue := range []struct {
		grounds string
		fits    func(*attacher) bool
	}{
		{"as given", func(*attacher) bool { return c.Attacher.Name != "" }},
		{"whose pod holds the driver's Lease", func(a *attacher) bool { return leads(a, true) }},
		{"which names the driver", func(a *attacher) bool { return a.namesDriver }},
		{"the only attacher beside the driver's Lease", func(a *attacher) bool { return leads(a, false) }},
		{"the only attacher in the cluster", func(*attacher) bool { return true }},
	} {
		if fitting := slices.DeleteFunc(slices.Clone(candidates), func(a *attacher) bool { return !clue.fits(a) }); len(fitting) == 1 {
			c.attacher = fitting[0]
			program := map[bool]string{true: "Mooring", false: "external-attacher"}[c.attacher.isMooring]
			c.pass("attacher", program+" runs in "+c.attacher.String()+", "+clue.grounds)
			return nil
		}
	}
	var names []string
	for _, a := range candidates {
		names = append(names, a.String())
	}
	c.note("attacher", Warning, "cannot tell what runs the driver's attacher, so its flags are not checked", "Name it with --attacher NAMESPACE/NAME.", names...)
	return nil
}

// checkFlags finds the settings that the other checks go by.
func (c *checker) checkFlags() {
	a := cmp.Or(c.attacher, &attacher{})
	namespace := cmp.Or(c.Account.Namespace, a.Namespace)
	var err error
	if c.settings, err = c.Parse(slices.Concat(a.args, c.Flags), namespace); err != nil {
		// A value from a ConfigMap or the downward API is known only in the pod.
		known := slices.DeleteFunc(slices.Clone(a.args), func(arg string) bool { return strings.Contains(arg, "=$(") })
		c.settings, err = c.Parse(slices.Concat(known, c.Flags), namespace)
	}
	if err != nil {
		c.note("flags", Failure, "Mooring would refuse the flags: "+err.Error(), "Correct them. docs/command.md lists what it takes.")
		c.settings, _ = c.Parse([]string{"--leader-election"}, namespace) // the defaults, with no second failure for want of that
	}
	c.caches.Policy = c.settings.Policy
}

func (c *checker) checkPace() {
	var limits []string
	if c.settings.QPS > 0 {
		limits = append(limits, fmt.Sprintf("--kube-api-qps=%g", c.settings.QPS))
	}
	if c.settings.Workers < reconciler.DefaultMaxCalls {
		limits = append(limits, fmt.Sprintf("--worker-threads=%d", c.settings.Workers))
	}
	if limits != nil {
		c.note("flags", Warning, strings.Join(limits, " and ")+" would hold Mooring back", "Remove what you do not need. Mooring bounds its own requests, and learns what the driver takes.")
	} else if c.attacher != nil {
		c.pass("flags", "none would hold Mooring back")
	}
}
