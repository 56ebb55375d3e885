package executor

import (
	"slices"
	"time"

	pb "github.com/hotpin/hotpin/messages"
)

// report adds the node's status to a report for the monitors. It also frees the cached values and templates that have expired.
func (e *executor) report(report *pb.Report) {
	resources := e.resources()
	e.launcher.Sweep()
	e.machine.sample(e.config.Cores.Machine.Limits, resources.SharedCpus, time.Now())
	report.Node = &pb.NodeStatus{
		Resources:       resources,
		CpuUtilization:  e.machine.utilization,
		AvailableMemory: uint64(e.machine.availableMemory),
		CachedBytes:     uint64(e.cache.Sweep()),
	}
	report.Warnings = slices.Clone(report.Warnings)
	for _, err := range []error{e.cpus.Fault(), e.gpus.Fault(), e.config.Predictions.Fault()} {
		if err != nil {
			report.Warnings = append(report.Warnings, pb.Errorf(0, "%s: %v", e.config.Name, err).Message)
		}
	}
	sharedCPUs, hasForecast := e.config.Share.Usable, map[string]bool{}
	e.threads.each(func(id int, t thread) {
		status := &pb.ThreadStatus{Id: uint32(id), Kind: t.kind, Extra: t.kind == pb.CPU && id >= e.config.Threads}
		if p := t.pinned; p != nil {
			status.Replica, status.Utilization = p.replica.Status()
			sharedCPUs -= p.cpus.Request.Size
			if name := p.pin.Function.Name; !hasForecast[name] {
				resources.Forecasts, hasForecast[name] = append(resources.Forecasts, p.history.Forecast()), true
			}
		}
		report.Node.Threads = append(report.Node.Threads, status)
	})
	report.Node.Cpus = uint32(max(1, min(sharedCPUs, len(resources.SharedCpus))))
}

func (e *executor) resources() *pb.Resources {
	resources, share := e.cpus.Status(), e.config.Share
	resources.Cpus, resources.CpusFrom, resources.Gpus = uint32(share.Usable), share.CPUsFrom, e.gpus.Status()
	resources.MemoryBytes, resources.MemoryFrom = float64(share.Memory), share.MemoryFrom
	return resources
}
