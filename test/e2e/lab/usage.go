package lab

import (
	"time"

	"github.com/prometheus/procfs"
)

// Usage returns the processor time that the program has used, and its resident memory in MiB.
func (p *Process) Usage() (cpu time.Duration, memory float64) {
	process, err := procfs.NewProc(p.Pid)
	p.lab.Must(err)
	stat, err := process.Stat()
	p.lab.Must(err)
	return time.Duration(stat.CPUTime() * float64(time.Second)), float64(stat.ResidentMemory()) / (1 << 20)
}

// PeakMemory returns the most that the process has had resident, in MiB.
func (p *Process) PeakMemory() float64 {
	process, err := procfs.NewProc(p.Pid)
	p.lab.Must(err)
	status, err := process.NewStatus()
	p.lab.Must(err)
	return float64(status.VmHWM) / (1 << 20)
}
