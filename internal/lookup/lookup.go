// Package lookup resolves pods to their volumes for a caller that has no watch. It reads
// their claims and PVs from the API server, and leaves the resolving to desiredstate.
package lookup

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"github.com/k8s-mooring/mooring"
	"github.com/k8s-mooring/mooring/desiredstate"
	"github.com/k8s-mooring/mooring/internal/apierr"
)

// Objects reads each claim and PV once. It is not safe for concurrent use.
type Objects struct {
	// Claims and Volumes have what has been read, and nil for what does not exist.
	Claims  map[types.NamespacedName]*v1.PersistentVolumeClaim
	Volumes map[string]*v1.PersistentVolume

	client kubernetes.Interface
	cache  *desiredstate.Cache
}

// New returns an Objects that has read nothing. The translator may be nil.
func New(client kubernetes.Interface, translator mooring.Translator) *Objects {
	return &Objects{
		Claims: map[types.NamespacedName]*v1.PersistentVolumeClaim{}, Volumes: map[string]*v1.PersistentVolume{},
		client: client, cache: desiredstate.New(desiredstate.AnyDriver, translator),
	}
}

// Uses returns a pod's volumes, of every driver.
func (o *Objects) Uses(ctx context.Context, pod *v1.Pod) ([]desiredstate.Use, error) {
	for _, use := range o.cache.Uses(pod) {
		if use.Claim.Name == "" {
			continue
		}
		if _, err := o.Claim(ctx, use.Claim); err != nil {
			return nil, err
		}
	}
	return o.cache.Uses(pod), nil
}

// Claim reads a claim, and the PV that it names. It returns nil if there is no such claim.
func (o *Objects) Claim(ctx context.Context, key types.NamespacedName) (*v1.PersistentVolumeClaim, error) {
	if claim, read := o.Claims[key]; read {
		return claim, nil
	}
	claim, err := apierr.Optional(o.client.CoreV1().PersistentVolumeClaims(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{}))
	if claim != nil && claim.Spec.VolumeName != "" {
		o.cache.SetClaim(claim)
		_, err = o.Volume(ctx, claim.Spec.VolumeName)
	}
	if err != nil {
		return nil, fmt.Errorf("find the volume of claim %s: %w", key, err)
	}
	o.Claims[key] = claim
	return claim, nil
}

// Volume reads a PV. It returns nil if there is none.
func (o *Objects) Volume(ctx context.Context, name string) (*v1.PersistentVolume, error) {
	if pv, read := o.Volumes[name]; read {
		return pv, nil
	}
	pv, err := apierr.Optional(o.client.CoreV1().PersistentVolumes().Get(ctx, name, metav1.GetOptions{}))
	if err != nil {
		return nil, err
	}
	if o.Volumes[name] = pv; pv != nil {
		o.cache.SetPersistentVolume(pv)
	}
	return pv, nil
}
