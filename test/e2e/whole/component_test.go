package whole_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/k8s-mooring/mooring/test/e2e/lab"
	"github.com/k8s-mooring/mooring/test/e2e/whole"
)

// These need no cluster: they are about what kustomize makes of other manifests than the usual.
func TestTheSwapComponentFitsOrRefuses(t *testing.T) {
	usual, err := os.ReadFile(filepath.Join(usersDriver, "controller.yaml"))
	if err != nil {
		t.Fatal(err)
	}
	const otherDeployment = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: other, namespace: storage}\n---\n"
	for name, c := range map[string]struct {
		from, to string
		refused  bool
		want     string
	}{
		"forced detach":        {want: "- --v=2 - --force-detach-after=6m"},
		"another account":      {from: "serviceAccountName: disk-controller", to: "serviceAccountName: mine", want: "subjects: - kind: ServiceAccount name: mine namespace: storage"},
		"flags in the command": {from: `args: ["--csi-address`, to: `command: ["/csi-attacher", "--csi-address`, want: "command: - /mooring - --csi-address"},
		"no csi-attacher":      {from: "name: csi-attacher", to: "name: attacher", refused: true, want: "[name=csi-attacher]"},
		"no account":           {from: "serviceAccountName: disk-controller", refused: true, want: "serviceAccountName"},
		"two Deployments":      {to: otherDeployment, refused: true, want: "multiple matches"},
	} {
		t.Run(name, func(t *testing.T) {
			out, err := renderSwap(t, strings.Replace(string(usual), c.from, c.to, 1))
			if (err != nil) != c.refused || !strings.Contains(strings.Join(strings.Fields(out), " "), c.want) {
				t.Errorf("kustomize returned %v; want refusal to be %t, and %q in:\n%s", err, c.refused, c.want, out)
			}
		})
	}
}

func renderSwap(t *testing.T, manifest string) (string, error) {
	dir := t.TempDir()
	swap, err := filepath.Rel(dir, filepath.Join(lab.Root, "deploy/swap"))
	overlay := "resources: [driver.yaml]\ncomponents: [" + swap + ", " + swap + "/force-detach]\n"
	if err := errors.Join(err,
		os.WriteFile(filepath.Join(dir, "driver.yaml"), []byte(manifest), 0o600),
		os.WriteFile(filepath.Join(dir, "kustomization.yaml"), []byte(overlay), 0o600)); err != nil {
		t.Fatal(err)
	}
	// Kustomize never ends if told to create a list item whose pattern does not match itself, such as [=^x$].
	ctx, cancel := context.WithTimeout(t.Context(), whole.Patience)
	defer cancel()
	out, err := exec.CommandContext(ctx, lab.Binary(t, "kubectl"), "kustomize", dir).CombinedOutput()
	return string(out), err
}
