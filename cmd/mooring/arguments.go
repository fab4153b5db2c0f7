package main

import (
	"strings"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/k8s-mooring/mooring/cmd/mooring/internal/explain"
)

// kindOf takes kubectl's spellings.
func kindOf(word string) explain.Kind {
	switch strings.ToLower(word) {
	case "pod", "pods", "po":
		return explain.Pod
	case "pvc", "pvcs", "persistentvolumeclaim", "persistentvolumeclaims":
		return explain.Claim
	case "pv", "pvs", "persistentvolume", "persistentvolumes":
		return explain.PersistentVolume
	case "node", "nodes", "no":
		return explain.Node
	default:
		return ""
	}
}

func isName(name string) bool { return len(validation.IsDNS1123Subdomain(name)) == 0 }

// nodeName takes NAME or node/NAME.
func nodeName(arg string) (string, error) {
	if kind, name, typed := strings.Cut(arg, "/"); typed && kindOf(kind) == explain.Node {
		arg = name
	}
	if !isName(arg) {
		return "", wrongCallf("%.260q is not a node's name", arg)
	}
	return arg, nil
}

// namespacedName takes a flag's NAMESPACE/NAME, or nothing.
func namespacedName(flag, value string) (key types.NamespacedName, _ error) {
	if key.Namespace, key.Name, _ = strings.Cut(value, "/"); value != "" && (!isName(key.Namespace) || !isName(key.Name)) {
		return key, wrongCallf("--%s must be NAMESPACE/NAME, and is %.260q", flag, value)
	}
	return key, nil
}
