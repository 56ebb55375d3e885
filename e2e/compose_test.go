//go:build compose

package e2e

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/testkit"
	pb "github.com/hotpin/hotpin/messages"
)

// stack is deploy/compose.yaml, on ports and under a project name of its own.
type stack struct {
	*cluster
	project string
}

func newStack(t *testing.T) *stack {
	s := &stack{cluster: newCluster(t), project: "hotpin-test-" + testkit.FreePort(t)}
	s.ctx = t.Context() // It is a long story.
	s.env = []string{"COMPOSE_PROJECT_NAME=" + s.project}
	for _, port := range []string{"PORT_1", "PORT_2", "HTTP_PORT_1", "HTTP_PORT_2"} {
		s.env = append(s.env, "HOTPIN_"+port+"="+testkit.FreePort(t))
	}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(s.compose("logs", "--no-color"))
		}
		s.compose("down", "--volumes", "--timeout=0")
	})
	return s
}

func (s *stack) run(program string, args ...string) string {
	s.t.Helper()
	cmd := exec.CommandContext(context.Background(), program, args...)
	cmd.Env = slices.DeleteFunc(s.command().Env, func(v string) bool { return strings.HasPrefix(v, "HOTPIN_TOKEN=") })
	var said strings.Builder
	cmd.Stderr = &said
	output, err := cmd.Output()
	require.NoError(s.t, err, "%s %s: %s", program, args, &said)
	return strings.TrimSpace(string(output))
}

func (s *stack) compose(args ...string) string { return s.run("../scripts/compose.py", args...) }

func TestComposeImageKeepsToItsContainersLimits(t *testing.T) {
	s := &stack{cluster: newCluster(t)}
	status := func(limits ...string) string {
		script := "hotpin up -d && hotpin status"
		return s.run("docker", slices.Concat([]string{"run", "--rm", "--network=none", "--entrypoint=sh"}, limits, []string{os.Getenv("HOTPIN_IMAGE"), "-c", script})...)
	}
	assert.Regexp(t, `1 \(a cgroup v\d quota\) +0 of 0 .* 1.0 GiB \(a cgroup v\d limit\) +affinity`, status("--cpus=1", "--memory=1g"))
	assert.Regexp(t, `1 \(a cgroup v\d cpuset\) +0 of 0 +1 `, status("--cpuset-cpus=1"))
	assert.Regexp(t, `\(the machine\) +0 of 0 `, status(), "it dedicates nothing that it was not given")
}

func TestComposeImageServesHTTPOnItsPublishedPort(t *testing.T) {
	s, address := &stack{cluster: newCluster(t)}, "127.0.0.1:"+testkit.FreePort(t)
	s.file.HTTP, s.file.Token = "http://"+address, "a-token-that-is-long-enough"
	container := s.run("docker", "run", "--detach", "--env=HOTPIN_TOKEN="+s.file.Token, "--publish="+address+":7471", os.Getenv("HOTPIN_IMAGE"))
	defer s.run("docker", "rm", "--force", container)
	s.await("the container to be healthy", func() bool {
		return s.run("docker", "inspect", "--format={{.State.Health.Status}}", container) == "healthy"
	})
	assert.Contains(t, s.get("/v1/status"), `"name":"scheduler-1"`)
}

func TestComposeKeepsPlainHTTPOnLoopbackWhereverZeroMQIs(t *testing.T) {
	s := newStack(t)
	s.env = append(s.env, "HOTPIN_BIND=127.0.0.2")
	s.scale(1)
	assert.Regexp(t, "^curve://127.0.0.2:.* http://127.0.0.1:", s.file.Address+" "+s.file.HTTP)
	s.deploy("echo")
	assert.Equal(t, "1", s.post("echo", "application/json", "1").body)
	assert.Empty(t, s.member("scheduler-1").Warnings)
	assert.Contains(t, s.hotpin("dashboard", "--no-open"), s.file.HTTP+"/#pass=")
}

// callersPath leads to the docker that built the image. The tests' own PATH may lead to another, which would miss its cache and compile hotpin again.
var callersPath = os.Getenv("PATH")

func TestComposeRunsFunctionsInAnImageOfTheUsers(t *testing.T) {
	s := newStack(t)
	own, combined, folder := s.project+"-own", s.project+"-combined", t.TempDir()
	dockerfile := fmt.Sprintf(`FROM %s
RUN mkdir /opt/site && echo 'ORIGIN = "the image"' > /opt/site/library.py
ENV PYTHONPATH=/opt/site
USER nobody
ENTRYPOINT ["false"]
`, os.Getenv("PYTHON_IMAGE"))
	require.NoError(t, os.WriteFile(filepath.Join(folder, "Dockerfile"), []byte(dockerfile), 0o600))
	s.run("docker", "build", "--tag", own, folder)
	t.Cleanup(func() { s.run("docker", "rmi", "--force", own, combined) })
	s.env = append(s.env, "PYTHON_IMAGE="+own, "HOTPIN_IMAGE="+combined)
	s.run("env", "PATH="+callersPath, "make", "--directory=..", "image")
	t.Cleanup(func() { s.compose("down", "--timeout=0") }) // An image that is in use cannot be removed.

	s.scale(1)
	s.hotpin("deploy", s.source("import library\ndef origin():\n    return library.ORIGIN\n")+":origin")
	assert.Equal(t, "the image", call[string](s.cluster, "origin"))
}

// The container is made and not started, which would need a GPU.
func TestComposeAsksDockerForTheGPUs(t *testing.T) {
	s := newStack(t)
	s.env = append(s.env, "COMPOSE_PROFILES=gpu")
	s.compose("create", "executor-gpu")
	container := s.compose("ps", "--all", "--quiet", "executor-gpu")
	const format = "{{range .HostConfig.DeviceRequests}}{{.Driver}} {{.Count}} {{.Capabilities}}{{end}}"
	assert.Equal(t, "nvidia -1 [[gpu]]", s.run("docker", "inspect", "--format", format, container))
}

// scale starts whatever has stopped, too.
func (s *stack) scale(executors int) {
	s.t.Helper()
	s.compose("up", "--scale", "executor="+strconv.Itoa(executors))
	if s.Client == nil { // Its ports stay the same, so one client outlives every container.
		s.connectFromFile()
	}
	s.awaitMembers(5 + executors)
}

func (s *stack) container(member string) string {
	if host, ok := strings.CutPrefix(member, "executor-"); ok {
		return strings.TrimSuffix(host, "-1")
	}
	return s.compose("ps", "--quiet", member)
}

// inflict does something to a member's container, and waits until the others have all heard that it is gone.
func (s *stack) inflict(member string, docker ...string) (container string) {
	s.t.Helper()
	s.t.Log(docker, member)
	container, before := s.container(member), len(s.departures(member))
	s.run("docker", append(docker, container)...)
	s.await(member+" to be missed", func() bool { return len(s.departures(member)) > before })
	everyone := []string{"scheduler-1", "scheduler-2", "monitor-1", "monitor-2", "storage"}
	s.awaitDeparture(member, slices.DeleteFunc(everyone, func(name string) bool { return name == member })...)
	return container
}

func (s *stack) departures(member string) []*pb.Event {
	return slices.DeleteFunc(s.events("departure"), func(e *pb.Event) bool { return e.Member != member })
}

func TestComposeEndsEveryCallWhateverBecomesOfAContainer(t *testing.T) {
	s := newStack(t)
	s.scale(2)
	assert.Equal(t, "7470", s.compose("exec", "-T", "scheduler-1", "id", "-u"))
	s.deploy("steady", "--min-replicas=2", "--max-replicas=4")
	load := s.startLoad()
	busiest := func() (node string) {
		s.await("a ready replica", func() bool {
			return slices.ContainsFunc(s.function("steady").GetReplicas(), func(r *pb.ReplicaSummary) bool {
				node = r.Node
				return r.State == "ready"
			})
		})
		return node
	}
	leader := func() string { return s.leader().Name }
	front := func() string { return "scheduler-1" } // The load goes to the first that answers.
	for _, executors := range []int{4, 1, 2} {
		s.scale(executors)
		load.goesOn()
	}
	for _, member := range []func() string{busiest, front, leader} {
		s.inflict(member(), "kill")
		load.goesOn()
		s.scale(2)
	}
	second := func() string { return "scheduler-2" } // Where the load has moved.
	for _, member := range []func() string{busiest, second, leader} {
		container := s.inflict(member(), "pause")
		load.goesOn()
		s.run("docker", "unpause", container)
		s.awaitMembers(7)
	}
	for _, member := range []func() string{busiest, leader} {
		name, network := member(), s.project+"_default"
		container := s.inflict(name, "network", "disconnect", network)
		load.goesOn()
		s.run("docker", "network", "connect", "--alias="+name, network, container)
		s.awaitMembers(7)
	}
	load.stop()

	id := s.submit("--delay=5s", "steady", "7")
	s.compose("down")
	assert.Contains(t, s.refused("status"), "no cluster is running")
	s.scale(1)
	assert.Equal(t, "7\n", s.hotpin("result", id), "functions and jobs are in the volume")
}
