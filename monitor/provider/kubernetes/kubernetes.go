// Package kubernetes provides pods. A pod that cannot be scheduled stays pending, so that Kubernetes's own autoscaler can add a machine for it.
package kubernetes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/hotpin/hotpin/monitor/provider"
)

// Config is a pool's settings.
type Config struct {
	// Kubeconfig is a file. If it is empty, KUBECONFIG, ~/.kube/config or the pod's own account applies, as does its namespace.
	Kubeconfig, Namespace string
	Image                 string
	// TokenSecret is the secret whose key "token" holds the cluster's token.
	TokenSecret string
	// Template is what each pod starts from. Its first container is the executor.
	Template core.PodTemplateSpec
}

// Provider runs pods in one namespace.
type Provider struct {
	config     Config
	executor   provider.Executor
	client     *rest.RESTClient
	parameters runtime.ParameterCodec
}

// New reads the credentials, and does not contact the cluster.
//
// It makes a plain REST client, because client-go's typed client would build every API
// group into hotpin and register them all at each start of every member.
func New(config Config, executor provider.Executor) (*Provider, error) {
	rules, overrides := clientcmd.NewDefaultClientConfigLoadingRules(), &clientcmd.ConfigOverrides{}
	rules.ExplicitPath, overrides.Context.Namespace = config.Kubeconfig, config.Namespace
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
	api, err := loader.ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("find the Kubernetes cluster: %w; run the monitor in it, or set kubeconfig", err)
	}
	scheme := runtime.NewScheme()
	if err := core.AddToScheme(scheme); err != nil {
		return nil, err
	}
	p := &Provider{config: config, executor: executor, parameters: runtime.NewParameterCodec(scheme)}
	if p.config.Namespace, _, err = loader.Namespace(); err != nil {
		return nil, err
	}
	api.APIPath, api.GroupVersion, api.NegotiatedSerializer = "/api", &core.SchemeGroupVersion, serializer.NewCodecFactory(scheme).WithoutConversion()
	api.UserAgent, api.QPS, api.Burst = "hotpin", 50, 100
	p.client, err = rest.RESTClientFor(api)
	return p, err
}

// request starts a request about pods, with client-go's retries turned off. The node manager retries, and shows the user why it waits.
func (p *Provider) request(verb string) *rest.Request {
	return p.client.Verb(verb).Namespace(p.config.Namespace).Resource("pods").MaxRetries(0)
}

// Create implements [provider.Provider].
func (p *Provider) Create(ctx context.Context, spec provider.Spec) error {
	err := p.request("POST").Body(p.pod(spec)).Do(ctx).Error()
	if apierrors.IsAlreadyExists(err) {
		return nil
	} else if apierrors.IsConflict(err) { // Pods that are made at once race to update their namespace's quota.
		return &provider.Throttled{Err: err, RetryAfter: time.Second}
	}
	return classify(err)
}

// List implements [provider.Provider].
func (p *Provider) List(ctx context.Context, of provider.Labels) (machines []provider.Machine, err error) {
	pods, err := p.list(ctx, of, "")
	for _, pod := range pods {
		machines = append(machines, machineOf(&pod))
	}
	return machines, err
}

// Delete implements [provider.Provider].
func (p *Provider) Delete(ctx context.Context, of provider.Labels, name string) error {
	pods, err := p.list(ctx, of, "metadata.name="+name)
	if i := slices.IndexFunc(pods, func(pod core.Pod) bool { return pod.Name == name }); i >= 0 {
		err = p.request("DELETE").Name(name).Body(meta.NewPreconditionDeleteOptions(string(pods[i].UID))).Do(ctx).Error()
	}
	if apierrors.IsNotFound(err) {
		return nil
	}
	return classify(err)
}

func (p *Provider) list(ctx context.Context, of provider.Labels, fields string) (pods []core.Pod, err error) {
	const pageSize = 500
	options := meta.ListOptions{LabelSelector: labels.Set(of.Tags()).String(), FieldSelector: fields, Limit: pageSize}
	for {
		var page core.PodList
		if err := p.request("GET").VersionedParams(&options, p.parameters).Do(ctx).Into(&page); err != nil {
			return nil, classify(err)
		}
		if pods, options.Continue = append(pods, page.Items...), page.Continue; page.Continue == "" {
			return pods, nil
		}
	}
}

func machineOf(pod *core.Pod) provider.Machine {
	m := provider.Machine{Labels: provider.LabelsOf(pod.Labels), Name: pod.Name, State: provider.Running, Detail: pod.Status.Message}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == core.PodScheduled && condition.Status == core.ConditionFalse {
			m.Detail = condition.Reason + ": " + condition.Message
		}
	}
	switch cmp.Or(pod.Status.Phase, core.PodPending) {
	case core.PodPending:
		m.State = provider.Pending
	case core.PodSucceeded, core.PodFailed:
		m.State = provider.Ended
	}
	for _, c := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses) {
		// Check the executor's own container, because a pod counts as running while any of its containers runs.
		if c.State.Terminated != nil && len(pod.Spec.Containers) > 0 && c.Name == pod.Spec.Containers[0].Name {
			m.State, m.Detail = provider.Ended, whyNotRunning(c.State)
			break
		}
		if ended := c.State.Terminated; ended == nil || ended.ExitCode != 0 {
			m.Detail = cmp.Or(whyNotRunning(c.State), m.Detail)
		}
	}
	return m
}

// whyNotRunning says why a container is not running, unless it only waits for its turn.
func whyNotRunning(state core.ContainerState) string {
	if ended := state.Terminated; ended != nil {
		return strings.TrimSpace(fmt.Sprintf("%s, with code %d %s", ended.Reason, ended.ExitCode, ended.Message))
	} else if waiting := state.Waiting; waiting != nil && waiting.Reason != "PodInitializing" {
		return strings.TrimSuffix(waiting.Reason+": "+waiting.Message, ": ")
	}
	return ""
}

// classify turns an API error into the provider's. It recognises a quota by the error's text,
// because the API gives a quota the same status and reason as a missing permission.
func classify(err error) error {
	if seconds, ok := apierrors.SuggestsClientDelay(err); ok {
		return &provider.Throttled{Err: err, RetryAfter: time.Duration(seconds) * time.Second}
	}
	if apierrors.IsForbidden(err) && strings.Contains(err.Error(), "exceeded quota") {
		return fmt.Errorf("%w: %w", provider.ErrQuota, err)
	}
	return err
}
