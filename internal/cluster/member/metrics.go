package member

import (
	"context"
	"runtime"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	dto "github.com/prometheus/client_model/go"
	"google.golang.org/protobuf/proto"

	"github.com/hotpin/hotpin/internal/base/version"
	"github.com/hotpin/hotpin/internal/cluster/metrics"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/messages/bulk"
	"github.com/hotpin/hotpin/messages/transport"
)

var (
	buildInfo = metrics.Gauge("hotpin_build_info", "Is 1, and names the member's tier and release.", "tier", "version")
	// Prometheus's Go collector would add some thirty metrics, which say little about a member.
	goroutines = metrics.Gauge("go_goroutines", "Goroutines that exist.")
)

// Metrics returns the member's metrics, each labelled with the member's name.
func (l *Link) Metrics() ([]*dto.MetricFamily, error) {
	var readings metrics.Readings
	if l.tier.Measure != nil {
		readings = l.tier.Measure()
	}
	readings.Add(buildInfo, 1, l.tier.Tier.Word(), version.String())
	readings.Add(goroutines, float64(runtime.NumGoroutine()))
	registry := prometheus.NewRegistry()
	labelled := prometheus.WrapRegistererWith(prometheus.Labels{"member": l.config.Name}, registry)
	for _, c := range []prometheus.Collector{readings, collectors.NewProcessCollector(collectors.ProcessCollectorOpts{})} {
		if err := labelled.Register(c); err != nil {
			return nil, err
		}
	}
	return registry.Gather()
}

func (l *Link) answerMetrics(id uint64) *pb.Message {
	families, err := l.Metrics()
	if err != nil {
		return pb.Respond(id, err)
	}
	response := pb.Succeed(id)
	for _, family := range families {
		data, _ := proto.Marshal(family) // Gathering has checked it.
		response.Values = append(response.Values, &pb.Value{Codec: pb.Bytes, Data: data})
	}
	return response
}

// MetricsOf asks another member for its metrics. It closes the connection afterwards, since a scheduler needs none to most members.
func (l *Link) MetricsOf(ctx context.Context, other *pb.Member) (families []*dto.MetricFamily, err error) {
	peer, err := l.config.Network.Dial(ctx, other.Address, transport.Handler{Load: bulk.Load})
	if err != nil {
		return nil, err
	}
	defer peer.Close()
	response, err := peer.Request(ctx, &pb.Message{Body: &pb.Message_GetMetrics{GetMetrics: &pb.GetMetrics{}}})
	for _, value := range response.GetValues() {
		family := &dto.MetricFamily{}
		if value.Use(func(data []byte) { err = proto.Unmarshal(data, family) }); err != nil {
			break
		}
		families = append(families, family)
	}
	return families, err
}
