package act

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/schedule"
)

func (w *worker) readSecret() (mooring.Secrets, error) {
	ref := w.step.Attachment.Volume.SecretRef
	if ref == nil {
		return nil, nil
	}
	secret, err := w.Model.Client.CoreV1().Secrets(ref.Namespace).Get(w.ctx, ref.Name, metav1.GetOptions{})
	if err != nil {
		return nil, schedule.CallError{Err: fmt.Errorf("read secret %s/%s: %w", ref.Namespace, ref.Name, err)}
	}
	secrets := make(mooring.Secrets, len(secret.Data))
	for key, value := range secret.Data {
		secrets[key] = string(value)
	}
	return secrets, nil
}

// redactedError keeps a driver that quotes its credentials from publishing them.
type redactedError struct {
	message string
	cause   error
}

func (e redactedError) Error() string { return e.message }
func (e redactedError) Unwrap() error { return e.cause }

func redact(err error, secrets mooring.Secrets) error {
	if len(secrets) == 0 {
		return err
	}
	var values []string
	for _, value := range secrets {
		if value = strings.TrimSpace(value); value != "" {
			values = append(values, value, strings.Trim(strconv.Quote(value), `"`))
		}
	}
	slices.SortFunc(values, func(a, b string) int { return len(b) - len(a) }) // one may contain another
	var pairs []string
	for _, value := range values {
		pairs = append(pairs, value, secrets.String())
	}
	return redactedError{message: strings.NewReplacer(pairs...).Replace(err.Error()), cause: err}
}
