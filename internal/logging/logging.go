// Package logging chooses the logger.
package logging

import (
	"context"

	"k8s.io/klog/v2"
)

// Or returns a Config's logger if that is set, and otherwise the context's.
func Or(ctx context.Context, configured klog.Logger) klog.Logger {
	if configured.GetSink() == nil {
		return klog.FromContext(ctx)
	}
	return configured
}
