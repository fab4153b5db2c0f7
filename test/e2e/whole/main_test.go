package whole_test

import (
	"os"
	"testing"

	"github.com/k8s-mooring/mooring/test/e2e/whole"
)

// failoverFlags are Mooring's, wherever a machine is lost.
var failoverFlags = []string{"--detach-fences", "--failover", "--early-detection"}

func TestMain(m *testing.M) { os.Exit(whole.Main(m)) }
