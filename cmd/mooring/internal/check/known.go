package check

import "strings"

// fence is what a driver's source shows. It can show that a detach does not fence, but never that one does.
type fence bool

const (
	unverified fence = false
	noFence    fence = true
)

// notes is what docs/drivers.md says of a driver.
type notes struct {
	fence      fence
	fencing    string
	badListing string
}

const ordinary = "its unpublish is an ordinary detach; whether that cuts off a running machine is unverified"

var knownDrivers = map[string]notes{
	"pd.csi.storage.gke.io":           {unverified, ordinary, "by default its listing has an empty ID for each node"},
	"csi.vsphere.vmware.com":          {unverified, "its unpublish does nothing for file volumes, and is an ordinary detach for block volumes", ""},
	"ebs.csi.aws.com":                 {unverified, "its unpublish never forces, and a mounted disk can stay busy until its machine is stopped", ""},
	"disk.csi.azure.com":              {unverified, "it repeats a failed detach as a forced one; whether that cuts off a running machine is unverified", ""},
	"linstor.csi.linbit.com":          {noFence, "its unpublish can succeed while the node still uses the volume", "before 1.11.0 its listing shows replicas, or misses attachments"},
	"csi.trident.netapp.io":           {unverified, "its unpublish withdraws export rules or initiator access; which backends enforce that is unverified", ""},
	"driver.longhorn.io":              {unverified, "what its unpublish does to a running machine is unverified", ""},
	"rbd.csi.ceph.com":                {noFence, "its unpublish blocks a client only with --enable-fencing and the out-of-service taint on the Node", ""},
	"csi.hetzner.cloud":               {unverified, ordinary, ""},
	"diskplugin.csi.alibabacloud.com": {unverified, "its unpublish can be switched off, and by default its publish takes a disk from whichever machine has it", ""},
	"linodebs.csi.linode.com":         {unverified, "what its unpublish does to a running machine is unverified", ""},
	"cinder.csi.openstack.org":        {unverified, "what its unpublish does to a running machine is unverified", ""},
}

// lookUp allows for a prefix, as Rook gives Ceph's drivers.
func lookUp(driver string) notes {
	for name, known := range knownDrivers {
		if driver == name || strings.HasSuffix(driver, "."+name) {
			return known
		}
	}
	return notes{fencing: "nothing is known of how this driver's unpublish treats a running machine"}
}
