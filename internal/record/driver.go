package record

import (
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"
)

const maxDriverName = 63

// CheckDriver returns an error unless the name is one that Kubernetes accepts for a CSI driver.
func CheckDriver(name string) error {
	if name == "" {
		return errors.New("must be the CSI driver's name, and is empty")
	}
	if len(name) > maxDriverName || len(validation.IsDNS1123Subdomain(strings.ToLower(name))) > 0 {
		return fmt.Errorf("must be a domain name of at most %d characters, and is %.80q", maxDriverName, name)
	}
	return nil
}
