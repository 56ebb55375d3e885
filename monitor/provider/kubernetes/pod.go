package kubernetes

import (
	"cmp"
	"maps"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/hotpin/hotpin/monitor/provider"
)

func (p *Provider) pod(spec provider.Spec) *core.Pod {
	template := p.config.Template.DeepCopy()
	pod := &core.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
	pod.Name, pod.Labels = spec.Name, labels.Merge(pod.Labels, spec.Tags())
	s := &pod.Spec
	s.RestartPolicy = core.RestartPolicyNever // An executor that has drained must not come back.
	s.AutomountServiceAccountToken = cmp.Or(s.AutomountServiceAccountToken, new(false))
	s.EnableServiceLinks = cmp.Or(s.EnableServiceLinks, new(false))
	s.TerminationGracePeriodSeconds = cmp.Or(s.TerminationGracePeriodSeconds, new(int64(provider.StopSeconds)))
	if len(s.Containers) == 0 {
		s.Containers = []core.Container{{}}
	}
	c := &s.Containers[0]
	c.Name, c.Image, c.Args = cmp.Or(c.Name, "executor"), cmp.Or(p.config.Image, c.Image), p.executor.Command(spec)
	c.TerminationMessagePolicy = cmp.Or(c.TerminationMessagePolicy, core.TerminationMessageFallbackToLogsOnError)
	token := &core.SecretKeySelector{LocalObjectReference: core.LocalObjectReference{Name: p.config.TokenSecret}, Key: "token"}
	c.Env = append(c.Env, core.EnvVar{Name: "HOTPIN_TOKEN", ValueFrom: &core.EnvVarSource{SecretKeyRef: token}})
	// Kubernetes's static CPU manager dedicates cores only to a container whose requests equal its limits.
	c.Resources.Requests, c.Resources.Limits = resourcesOf(spec.Size, c.Resources.Requests), resourcesOf(spec.Size, c.Resources.Limits)
	return pod
}

func resourcesOf(size provider.Size, others core.ResourceList) core.ResourceList {
	all := core.ResourceList{}
	maps.Copy(all, others)
	for name, amount := range map[core.ResourceName]*resource.Quantity{
		core.ResourceCPU:              resource.NewQuantity(int64(size.CPUs), resource.DecimalSI),
		core.ResourceMemory:           resource.NewQuantity(size.Memory, resource.BinarySI),
		core.ResourceEphemeralStorage: resource.NewQuantity(size.Disk, resource.BinarySI),
		"nvidia.com/gpu":              resource.NewQuantity(int64(size.GPUs), resource.DecimalSI),
	} {
		if !amount.IsZero() {
			all[name] = *amount
		}
	}
	return all
}
