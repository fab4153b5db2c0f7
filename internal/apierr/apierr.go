// Package apierr tells answers of the API server from those of whatever stands before it.
package apierr

import apierrors "k8s.io/apimachinery/pkg/api/errors"

// Gone reports whether the API server itself said that an object does not exist.
// During an outage, a load balancer may answer 404 to everything.
func Gone(err error) bool {
	return apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err)
}
