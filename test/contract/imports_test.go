package contract

import (
	"iter"
	"os/exec"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

const module = "github.com/k8s-mooring/mooring"

// imports yields each import of these packages, and of each of our own that they reach.
func imports(t *testing.T, packages ...string) iter.Seq2[string, string] {
	t.Helper()
	list := exec.CommandContext(t.Context(), "go", append([]string{"list", "-deps", "-f", `{{if and .Module .Module.Main}}{{range .Imports}}{{$.ImportPath}} {{.}}{{"\n"}}{{end}}{{end}}`}, packages...)...)
	list.Dir = root
	out, err := list.Output()
	if err != nil || !strings.Contains(string(out), module+"/internal/feed k8s.io/client-go/") {
		t.Fatalf("%v:\n%s", err, out)
	}
	return func(yield func(string, string) bool) {
		for line := range strings.Lines(string(out)) {
			if importer, imported, _ := strings.Cut(strings.TrimSpace(line), " "); !yield(importer, imported) {
				return
			}
		}
	}
}

func TestTheCorePackagesImportOnlyWhatClientGoBrings(t *testing.T) {
	allowed := []string{module, "k8s.io/client-go/", "k8s.io/api/", "k8s.io/apimachinery/", "k8s.io/utils/", "k8s.io/klog/", "github.com/google/go-cmp/", "golang.org/x/time/"}
	for importer, imported := range imports(t, ".", "./desiredstate", "./actualstate", "./reconciler", "./fake", "./fake/backendtest", "./drain", "./failover") {
		host, _, _ := strings.Cut(imported, "/")
		if strings.Contains(host, ".") && !slices.ContainsFunc(allowed, func(prefix string) bool { return strings.HasPrefix(imported, prefix) }) {
			t.Errorf("%s imports %s", importer, imported)
		}
	}
}

// The layers are the rows of a table in docs/architecture.md.
func TestEachPackageImportsOnlyFromLowerLayers(t *testing.T) {
	layers := map[string]int{}
	for _, row := range regexp.MustCompile(`(?m)^\| (\d+)\. [^|]*\|([^|]*)\|`).FindAllStringSubmatch(read(t, "docs/architecture.md"), -1) {
		for _, name := range regexp.MustCompile("`([a-z]+)`").FindAllStringSubmatch(row[2], -1) {
			layers[name[1]], _ = strconv.Atoi(row[1])
		}
	}
	const plumbing, decision = 1, 5
	for importer, imported := range imports(t, "./internal/...", "./reconciler", "./drain", "./failover") {
		from, to := layers[path.Base(importer)], layers[path.Base(imported)]
		switch {
		case from == 0:
			t.Fatalf("%s is in no layer", importer)
		case imported == "testing",
			strings.HasPrefix(imported, module) && (to == 0 || to > from || to == from && from != plumbing),
			from == decision && strings.HasPrefix(imported, "k8s.io/client-go/"):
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
