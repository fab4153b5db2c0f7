package main

import (
	"context"
	"encoding/json"
	"io"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/k8s-mooring/mooring/internal/explain"
)

const explainUsage = `Usage: mooring explain pod/NAME | pvc/NAME | pv/NAME | node/NAME [flags]

Says where each volume is, what it waits for, since when, and the remedy. It changes nothing.
`

// kindOf takes kubectl's spellings.
func kindOf(word string) explain.Kind {
	switch strings.ToLower(word) {
	case "pod", "pods", "po":
		return explain.Pod
	case "pvc", "persistentvolumeclaim", "persistentvolumeclaims":
		return explain.Claim
	case "pv", "persistentvolume", "persistentvolumes":
		return explain.PersistentVolume
	case "node", "nodes", "no":
		return explain.Node
	default:
		return ""
	}
}

func runExplain(ctx context.Context, args []string, stdout io.Writer) error {
	c := newCommand("explain", explainUsage)
	output := c.StringP("output", "o", "text", "text or json")
	if err := c.parse(args, stdout); err != nil {
		return err
	}
	kind, name, _ := strings.Cut(strings.Join(c.Args(), "/"), "/")
	subject := explain.Subject{Kind: kindOf(kind), Name: name}
	if subject.Kind == "" || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return wrongCallf("explain takes one of pod/NAME, pvc/NAME, pv/NAME and node/NAME, and got %.300q", strings.Join(c.Args(), " "))
	}
	asJSON := strings.EqualFold(*output, "json")
	if !asJSON && !strings.EqualFold(*output, "text") {
		return wrongCallf("--output must be text or json, and is %.40q", *output)
	}
	client, err := c.client()
	if err != nil {
		return err
	}
	if subject.Kind == explain.Pod || subject.Kind == explain.Claim {
		if subject.Namespace, _, err = c.config.Namespace(); err != nil {
			return wrongCallf("find the namespace: %w", err)
		}
	}
	report, err := explain.Read(ctx, client, subject)
	if err != nil {
		return err
	}
	if asJSON {
		encoder := json.NewEncoder(stdout)
		encoder.SetIndent("", "  ")
		return encoder.Encode(report)
	}
	say(stdout, report.Text(time.Now()))
	return nil
}
