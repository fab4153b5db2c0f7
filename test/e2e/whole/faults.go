package whole

// Fault is a way to lose a machine, and to get it back.
type Fault struct {
	Name            string
	Inflict, Repair func(*Machine)
}

// The faults, for tables of tests. After a repair, call AwaitReady.
var (
	PowerCut    = Fault{"power-cut", (*Machine).CutPower, (*Machine).PowerOn}
	NodeDeleted = Fault{"node-deleted", func(m *Machine) { m.CutPower(); m.DeleteNode() }, (*Machine).PowerOn}
	Partition   = Fault{"partition", (*Machine).Partition, (*Machine).Reconnect}
	KubeletStop = Fault{"kubelet-stop", (*Machine).StopKubelet, (*Machine).StartKubelet}
)
