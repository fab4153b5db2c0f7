package contract

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/k8s-mooring/mooring"

func TestTheCorePackagesImportOnlyWhatClientGoBrings(t *testing.T) {
	allowed := []string{module, "k8s.io/client-go/", "k8s.io/api/", "k8s.io/apimachinery/", "k8s.io/utils/", "k8s.io/klog/", "github.com/google/go-cmp/"}
	// This lists the imports of the core packages, and of each of our own that they reach.
	list := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", `{{if and .Module .Module.Main}}{{range .Imports}}{{$.ImportPath}} {{.}}{{"\n"}}{{end}}{{end}}`,
		".", "./desiredstate", "./actualstate", "./reconciler", "./fake", "./fake/backendtest", "./drain", "./failover")
	list.Dir = root
	out, err := list.Output()
	if err != nil || !strings.Contains(string(out), module+"/internal/feed k8s.io/client-go/") {
		t.Fatalf("%v:\n%s", err, out)
	}
	for line := range strings.Lines(string(out)) {
		importer, imported, _ := strings.Cut(strings.TrimSpace(line), " ")
		host, _, _ := strings.Cut(imported, "/")
		permitted := !strings.Contains(host, ".") || slices.ContainsFunc(allowed, func(prefix string) bool { return strings.HasPrefix(imported, prefix) })
		if !permitted || strings.HasSuffix(importer, "state") && strings.HasPrefix(imported, module) && strings.HasSuffix(imported, "state") {
			t.Errorf("%s imports %s", importer, imported)
		}
	}
}

func TestTheModuleCanBeImportedWithoutControllerRuntime(t *testing.T) {
	mod := read(t, "go.mod")
	if strings.Contains(mod, "replace") || strings.Contains(mod, "controller-runtime") {
		t.Error(mod)
	}
}
