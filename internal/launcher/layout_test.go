package launcher

import (
	"errors"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/cluster/home"
	pb "github.com/hotpin/hotpin/messages"
)

// fakePorts binds nothing. It gives out the free ports 1, 2, 3 and so on, and says that port 99 is taken.
func fakePorts() bindFunc {
	free := 0
	return func(address, setting string) (*os.File, uint16, error) {
		_, digits, _ := net.SplitHostPort(address)
		port, _ := strconv.Atoi(digits)
		switch port {
		case 99:
			return nil, 0, errors.New(address + " needs " + setting)
		case 0:
			free++
			port = free
		}
		return nil, uint16(port), nil
	}
}

func commandLines(members []*member) (lines []string) {
	for _, m := range members {
		lines = append(lines, strings.TrimSpace(strings.Join(m.env, " ")+" "+strings.Join(m.args, " ")))
	}
	return lines
}

func TestTheLayoutOfTheUsualCluster(t *testing.T) {
	config := Config{
		Bind: "127.0.0.1", HTTPBind: "127.0.0.1", Port: 70, HTTPPort: 71, Monitors: 1, Schedulers: 1, Executors: 2, Store: "redis://:secret@host", Blobs: "s3://bucket",
		MonitorEnv: []string{"A=b"}, Flags: map[pb.Tier][]string{pb.Executor: {"--threads=8"}}, Shares: [][]string{{"--threads=5"}, {"--threads=3"}},
	}
	members, err := layOut(config, fakePorts())
	require.NoError(t, err)
	const join = " --advertise=127.0.0.1 --join=tcp://127.0.0.1:1"
	assert.Equal(t, []string{
		"A=b monitor --name=monitor-1 --launched --listen=fd://3 --advertise=127.0.0.1",
		"scheduler --name=scheduler-1 --launched --listen=fd://3 --http=fd://4" + join,
		"HOTPIN_STORE=redis://:secret@host HOTPIN_BLOBS=s3://bucket storage --name=storage-1 --launched --listen=tcp://127.0.0.1:0" + join,
		"executor --name=executor-1 --launched --listen=tcp://127.0.0.1:0 --supervised --threads=8 --threads=5" + join,
		"executor --name=executor-2 --launched --listen=tcp://127.0.0.1:0 --supervised --threads=8 --threads=3" + join,
	}, commandLines(members))
	file := clusterFile(config, "token", members)
	assert.Equal(t, home.Endpoint{Address: "tcp://127.0.0.1:70", HTTP: "http://127.0.0.1:71"}, file.Endpoint)
	assert.False(t, file.Remote)
}

func TestTheLayoutOfAClusterBeyondLoopback(t *testing.T) {
	for httpBind, want := range map[string]string{"0.0.0.0": "https://head:2", "127.0.0.1": "https://127.0.0.1:2"} {
		config := Config{Bind: "0.0.0.0", Advertise: "head", HTTPBind: httpBind, HTTPS: true, Port: 70, HTTPPort: 71, MonitorPort: 80, Monitors: 2, Schedulers: 2}
		members, err := layOut(config, fakePorts())
		require.NoError(t, err)
		for _, line := range commandLines(members) {
			assert.Contains(t, line, "--join=curve://head:80,curve://head:81", "monitors join each other too")
		}
		file := clusterFile(config, "token", members)
		assert.Equal(t, home.Endpoint{Address: "curve://head:1", HTTP: want}, file.Schedulers[1], "only the first scheduler has the given ports")
		assert.True(t, file.Remote)
	}
}

func TestALayoutThatCannotWorkNamesTheRemedy(t *testing.T) {
	for want, config := range map[string]Config{
		"take a host alone":         {Bind: "0.0.0.0", Advertise: "head:70"},
		"add --bind 0.0.0.0":        {Bind: "127.0.0.1", Advertise: "head"},
		"127.0.0.1:99 needs --port": {Bind: "127.0.0.1", Port: 99},
		"needs --http-port":         {Bind: "127.0.0.1", HTTPPort: 99},
		"--bind or --monitor-port":  {Bind: "0.0.0.0", Advertise: "head", MonitorPort: 98},
	} {
		config.Monitors, config.Schedulers = 2, 1
		_, err := layOut(config, fakePorts())
		assert.ErrorContains(t, err, want)
	}
}
