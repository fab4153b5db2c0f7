package csidriver_test

import (
	"context"
	"fmt"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/k8s-mooring/mooring/fake"
	"github.com/k8s-mooring/mooring/fake/csidriver"
)

func Example() {
	cloud := fake.NewCloud(fake.CloudConfig{})
	cloud.StartMachine("i-0")
	fmt.Println(cloud.Plug("vol-1", "i-0"))

	driver := csidriver.New(fake.Driver, cloud) // driver.Serve would put it on a socket
	page, _ := driver.ListVolumes(context.Background(), &spec.ListVolumesRequest{})
	fmt.Println(page.GetEntries()[0].GetStatus().GetPublishedNodeIds())
	// Output:
	// <nil>
	// [i-0]
}
