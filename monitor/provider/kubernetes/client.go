package kubernetes

import (
	"fmt"

	core "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/hotpin/hotpin/monitor/provider"
)

// podAPI makes requests about the pods of one namespace. client-go's typed client would build
// every API group into hotpin and register them all at each start of every member.
type podAPI struct {
	client     *rest.RESTClient
	parameters runtime.ParameterCodec
	namespace  string
}

// New reads the credentials, and does not contact the cluster.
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
	pods := &podAPI{parameters: runtime.NewParameterCodec(scheme)}
	if pods.namespace, _, err = loader.Namespace(); err != nil {
		return nil, err
	}
	api.APIPath, api.GroupVersion, api.NegotiatedSerializer = "/api", &core.SchemeGroupVersion, serializer.NewCodecFactory(scheme).WithoutConversion()
	api.UserAgent, api.QPS, api.Burst = "hotpin", 50, 100
	pods.client, err = rest.RESTClientFor(api)
	return &Provider{config, executor, pods}, err
}

// request turns off client-go's retries. The node manager retries, and shows the user why it waits.
func (r *podAPI) request(verb string) *rest.Request {
	return r.client.Verb(verb).Namespace(r.namespace).Resource("pods").MaxRetries(0)
}
