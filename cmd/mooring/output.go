package main

import (
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"
)

// format is the value of --output.
type format string

const (
	asText format = "text"
	asJSON format = "json"
	asYAML format = "yaml"
)

func addOutputFlag(cmd *cobra.Command) *format {
	f := asText
	cmd.Flags().VarP(&f, "output", "o", "text, json or yaml")
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions([]string{"text", "json", "yaml"}, cobra.ShellCompDirectiveNoFileComp))
	return &f
}

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "format" }

func (f *format) Set(value string) error {
	if *f = format(strings.ToLower(value)); !slices.Contains([]format{asText, asJSON, asYAML}, *f) {
		return errors.New("it must be text, json or yaml")
	}
	return nil
}

// chatter is where a command says how it is going, which must stay out of a document.
func (f *format) chatter(cmd *cobra.Command) io.Writer {
	if *f == asText {
		return cmd.OutOrStdout()
	}
	return cmd.ErrOrStderr()
}

// render returns a report as a document, or else its text.
func render[Report any](f format, report Report, text string) (string, error) {
	switch f {
	case asJSON:
		document, err := json.MarshalIndent(report, "", "  ")
		return string(document) + "\n", err
	case asYAML:
		document, err := yaml.Marshal(report)
		return string(document), err
	default:
		return text, nil
	}
}

func show[Report any](cmd *cobra.Command, f format, report Report, text string) error {
	rendered, err := render(f, report, text)
	if err == nil {
		_, err = io.WriteString(cmd.OutOrStdout(), rendered)
	}
	return err
}
