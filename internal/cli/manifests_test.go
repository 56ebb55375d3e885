package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	rbac "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"

	"github.com/hotpin/hotpin/internal/cli/config"
	"github.com/hotpin/hotpin/internal/cli/config/https"
	"github.com/hotpin/hotpin/internal/cli/config/pools"
	"github.com/hotpin/hotpin/internal/testkit"
)

func TestTheKubernetesManifests(t *testing.T) {
	scheme := runtime.NewScheme()
	require.NoError(t, new(runtime.NewSchemeBuilder(apps.AddToScheme, core.AddToScheme, rbac.AddToScheme)).AddToScheme(scheme))
	decoder := serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDeserializer()
	text, err := os.ReadFile("../../deploy/kubernetes/hotpin.yaml")
	require.NoError(t, err)

	var checked []string
	checkPod := func(selector map[string]string, pod core.PodTemplateSpec) {
		assert.Equal(t, selector, pod.Labels)
		cmd, flags, err := newRoot().Find(pod.Spec.Containers[0].Args)
		require.NoError(t, err)
		require.NoError(t, cmd.ParseFlags(flags))
		if cmd.Name() == "scheduler" {
			assert.True(t, cmd.Flags().Changed(https.AllowPlain), "without it, the scheduler would refuse its --http")
		}
		checked = append(checked, cmd.Name())
	}
	for document := range strings.SplitSeq(string(text), "\n---\n") {
		object, _, err := decoder.Decode([]byte(document), nil, nil)
		require.NoError(t, err)
		switch o := object.(type) {
		case *apps.StatefulSet:
			checkPod(o.Spec.Selector.MatchLabels, o.Spec.Template)
		case *apps.Deployment:
			checkPod(o.Spec.Selector.MatchLabels, o.Spec.Template)
		case *rbac.Role:
			assert.Equal(t, []rbac.PolicyRule{{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: []string{"create", "list", "delete"}}}, o.Rules)
			checked = append(checked, "role")
		case *core.ConfigMap:
			dir := t.TempDir()
			testkit.WriteFiles(t, dir, o.Data)
			declared, err := config.ReadPools(filepath.Join(dir, "cluster.yaml"), pools.ToRun, note)
			require.NoError(t, err)
			checked = append(checked, declared[0].Rules.Provider)
		}
	}
	assert.Equal(t, []string{"kubernetes", "role", "monitor", "storage", "scheduler"}, checked)
}
