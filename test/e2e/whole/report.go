package whole

import (
	"os"
	"path/filepath"
	"strings"
)

const logTail = 4000

// report shows what the containers said, and what the cluster was doing.
func (c *Cluster) report() {
	logs, err := filepath.Glob(filepath.Join(c.Dir, "*/log/pods/*/*/*.log"))
	c.Must(err)
	for _, path := range logs {
		if text, err := os.ReadFile(path); err == nil && len(text) > 0 {
			c.T.Logf("%s ends:\n%s", strings.TrimPrefix(path, c.Dir+"/"), text[max(0, len(text)-logTail):])
		}
	}
	c.T.Log("\n" + c.Kubectl("get", "nodes,pods,volumeattachments", "--all-namespaces", "--output=wide"))
	c.T.Log("\n" + c.Kubectl("events", "--all-namespaces", "--types=Warning"))
}
