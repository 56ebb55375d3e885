package kubernetes

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/hotpin/hotpin/internal/testkit"
	"github.com/hotpin/hotpin/monitor/provider"
	"github.com/hotpin/hotpin/monitor/provider/providertest"
)

var (
	config   = Config{Image: "hotpin", TokenSecret: "hotpin"}
	executor = provider.Executor{Monitors: []string{"curve://monitor:7470"}, Token: "never-in-a-pod"}
)

// fakeAPIServer is an API server that allows only what the Role in deploy/ does, and lists one pod a page.
type fakeAPIServer struct {
	pods    sync.Map // pods has each core.Pod by its name.
	refusal atomic.Pointer[apierrors.StatusError]
}

func (s *fakeAPIServer) serve(t *testing.T) (open func() provider.Provider) {
	routes := http.NewServeMux()
	handle := func(pattern string, act func(*http.Request) (any, error)) {
		routes.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			assert.Equal(t, "Bearer account", r.Header.Get("Authorization"))
			w.Header().Set("Content-Type", "application/json")
			var body any
			refusal := s.refusal.Load()
			if refusal == nil {
				var err error
				body, err = act(r)
				refusal, _ = errors.AsType[*apierrors.StatusError](err)
			}
			if refusal != nil {
				status := refusal.Status()
				status.Kind, status.APIVersion, body = "Status", "v1", &status
				w.WriteHeader(int(status.Code))
			}
			assert.NoError(t, json.NewEncoder(w).Encode(body))
		})
	}
	decode := func(r *http.Request, into any) {
		decoder := json.NewDecoder(r.Body)
		decoder.DisallowUnknownFields()
		assert.NoError(t, decoder.Decode(into))
	}
	handle("POST /api/v1/namespaces/work/pods", func(r *http.Request) (any, error) {
		var pod core.Pod
		decode(r, &pod)
		assert.Equal(t, "v1 Pod", pod.APIVersion+" "+pod.Kind)
		pod.UID = "uid"
		if _, exists := s.pods.LoadOrStore(pod.Name, pod); exists {
			return nil, apierrors.NewAlreadyExists(core.Resource("pods"), pod.Name)
		}
		return &pod, nil
	})
	handle("GET /api/v1/namespaces/work/pods", func(r *http.Request) (any, error) {
		selector, err := labels.Parse(r.FormValue("labelSelector"))
		if err != nil {
			return nil, apierrors.NewBadRequest(err.Error())
		}
		var list core.PodList
		for _, stored := range s.pods.Range {
			if pod := stored.(core.Pod); selector.Matches(labels.Set(pod.Labels)) {
				list.Items = append(list.Items, pod)
			}
		}
		slices.SortFunc(list.Items, func(a, b core.Pod) int { return strings.Compare(a.Name, b.Name) })
		from, _ := strconv.Atoi(r.FormValue("continue"))
		if list.Items = list.Items[from:]; len(list.Items) > 1 {
			list.Items, list.Continue = list.Items[:1], strconv.Itoa(from+1)
		}
		return &list, nil
	})
	handle("DELETE /api/v1/namespaces/work/pods/{name}", func(r *http.Request) (any, error) {
		var options meta.DeleteOptions
		decode(r, &options)
		assert.EqualValues(t, "uid", *options.Preconditions.UID)
		s.pods.Delete(r.PathValue("name"))
		return &core.Pod{}, nil
	})
	server := httptest.NewTLSServer(routes)
	t.Cleanup(server.Close)

	dir := t.TempDir()
	testkit.WriteFiles(t, dir, map[string]string{"config": fmt.Sprintf(`
current-context: c
contexts: [{name: c, context: {cluster: c, user: u, namespace: work}}]
clusters: [{name: c, cluster: {server: %q, insecure-skip-tls-verify: true}}]
users: [{name: u, user: {token: account}}]`, server.URL)})
	return func() provider.Provider {
		own := config
		own.Kubeconfig = filepath.Join(dir, "config")
		p, err := New(own, executor)
		require.NoError(t, err)
		return p
	}
}

func TestConformance(t *testing.T) {
	providertest.Run(t, (&fakeAPIServer{}).serve(t))
}

func TestPagesAndRefusals(t *testing.T) {
	api := &fakeAPIServer{}
	p, spec := api.serve(t)(), provider.Spec{Labels: provider.Labels{Cluster: "c", Pool: "p"}}
	for _, spec.Name = range []string{"a", "b", "c"} {
		require.NoError(t, p.Create(t.Context(), spec))
	}
	machines, err := p.List(t.Context(), spec.Labels)
	require.NoError(t, err)
	assert.Len(t, machines, 3)

	refused := func(refusal *apierrors.StatusError) error {
		api.refusal.Store(refusal)
		return p.Create(t.Context(), spec)
	}
	require.ErrorIs(t, refused(apierrors.NewForbidden(core.Resource("pods"), "d", errors.New("exceeded quota: compute, requested: cpu=2"))), provider.ErrQuota)
	err = refused(apierrors.NewForbidden(core.Resource("pods"), "d", errors.New("no such permission")))
	require.ErrorContains(t, err, "no such permission")
	require.NotErrorIs(t, err, provider.ErrQuota)
	throttled, _ := errors.AsType[*provider.Throttled](refused(apierrors.NewTooManyRequests("slow down", 7)))
	require.NotNil(t, throttled)
	assert.Equal(t, 7*time.Second, throttled.RetryAfter)
	require.ErrorAs(t, refused(apierrors.NewConflict(core.Resource("resourcequotas"), "compute", errors.New("modified"))), &throttled)
	assert.Equal(t, time.Second, throttled.RetryAfter)
}

func TestAPodIsItsTemplateWithASize(t *testing.T) {
	p := &Provider{config: config, executor: executor}
	p.config.Template.Labels = map[string]string{"team": "search"}
	p.config.Template.Spec = core.PodSpec{NodeSelector: map[string]string{"disk": "ssd"}, Containers: []core.Container{{Env: []core.EnvVar{{Name: "MODE"}}}}}
	spec := provider.Spec{Labels: provider.Labels{Cluster: "c", Pool: "p"}, Name: "p-1", Size: provider.Size{Threads: 3, CPUs: 2, Memory: 1 << 30, GPUs: 1}}
	p.pod(spec) // Making a pod must leave the template as it was.
	pod := p.pod(spec)

	assert.Equal(t, map[string]string{"team": "search", "hotpin-cluster": "c", "hotpin-pool": "p"}, pod.Labels)
	assert.Equal(t, "ssd", pod.Spec.NodeSelector["disk"])
	c := pod.Spec.Containers[0]
	assert.Equal(t, []string{"executor", "--name=p-1", "--listen=curve://0.0.0.0:0", "--join=curve://monitor:7470", "--threads=3"}, c.Args)
	assert.Len(t, c.Env, 2)
	assert.Equal(t, c.Resources.Requests, c.Resources.Limits)
	assert.Len(t, c.Resources.Limits, 3)
	assert.Zero(t, c.Resources.Limits.Memory().Cmp(resource.MustParse("1Gi")))
	assert.NotContains(t, pod.String(), executor.Token)
}

func TestAPodThatCannotBeScheduledIsPending(t *testing.T) {
	unschedulable := core.PodCondition{Type: core.PodScheduled, Status: core.ConditionFalse, Reason: "Unschedulable", Message: "0/3 nodes are available"}
	m := machineOf(&core.Pod{Status: core.PodStatus{Phase: core.PodPending, Conditions: []core.PodCondition{unschedulable}}})
	assert.Equal(t, provider.Machine{State: provider.Pending, Detail: "Unschedulable: 0/3 nodes are available"}, m)

	killed := core.ContainerStatus{State: core.ContainerState{Terminated: &core.ContainerStateTerminated{Reason: "OOMKilled", ExitCode: 137}}}
	m = machineOf(&core.Pod{Status: core.PodStatus{Phase: core.PodFailed, ContainerStatuses: []core.ContainerStatus{killed}}})
	assert.Equal(t, provider.Machine{State: provider.Ended, Detail: "OOMKilled, with code 137"}, m)
}

func TestATemplateMayHaveOtherContainersOrNone(t *testing.T) {
	p := &Provider{config: config, executor: executor}
	p.config.Template.Spec.Containers = []core.Container{}
	pod := p.pod(provider.Spec{})
	waiting := func(name, reason string) core.ContainerStatus {
		return core.ContainerStatus{Name: name, State: core.ContainerState{Waiting: &core.ContainerStateWaiting{Reason: reason}}}
	}
	pod.Status.InitContainerStatuses = []core.ContainerStatus{waiting("fetch", "ImagePullBackOff")}
	pod.Status.ContainerStatuses = []core.ContainerStatus{waiting("executor", "PodInitializing")}
	assert.Equal(t, provider.Machine{State: provider.Pending, Detail: "ImagePullBackOff"}, machineOf(pod))

	pod.Status = core.PodStatus{Phase: core.PodRunning, ContainerStatuses: []core.ContainerStatus{
		{Name: "executor", State: core.ContainerState{Terminated: &core.ContainerStateTerminated{Reason: "Error", ExitCode: 1}}},
		{Name: "proxy", State: core.ContainerState{Running: &core.ContainerStateRunning{}}},
	}}
	assert.Equal(t, provider.Machine{State: provider.Ended, Detail: "Error, with code 1"}, machineOf(pod))
}
