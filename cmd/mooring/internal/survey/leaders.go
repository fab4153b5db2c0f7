package survey

import (
	"context"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/internal/feed"
)

// Leader is the holder of the Lease that external-attacher and Mooring share.
type Leader struct {
	Namespace string `json:"namespace"`
	// Holder is empty if the Lease was given up.
	Holder  string    `json:"holder"`
	Renewed time.Time `json:"renewed,omitzero"`
	// Active is false if the Lease was given up, or has run out.
	Active bool `json:"active"`
}

// Leaders returns a driver's Lease in each namespace that has one, the last renewed first.
func (s *Survey) Leaders(ctx context.Context, driver string) (leaders []Leader, _ error) {
	leases, err := List[*coordinationv1.Lease](ctx, s.client.CoordinationV1().Leases(metav1.NamespaceAll), feed.Named(mooring.LeaderLease(driver)))
	for _, lease := range leases {
		l := Leader{Namespace: lease.Namespace, Holder: strings.TrimSpace(ptr.Deref(lease.Spec.HolderIdentity, ""))}
		if lease.Spec.RenewTime != nil {
			l.Renewed = lease.Spec.RenewTime.UTC()
		}
		l.Active = l.Holder != "" && s.Now.Sub(l.Renewed) < time.Duration(ptr.Deref(lease.Spec.LeaseDurationSeconds, 0))*time.Second
		leaders = append(leaders, l)
	}
	slices.SortFunc(leaders, func(a, b Leader) int { return b.Renewed.Compare(a.Renewed) })
	return leaders, err
}
