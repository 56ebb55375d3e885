package lend

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	pb "github.com/hotpin/hotpin/messages"
)

func TestCanLend(t *testing.T) {
	const window = 10 * time.Minute
	service := func(cpus int, busy float64) Owner { return Owner{CPUs: cpus, Forecast: &pb.Forecast{Cpus: &busy}} }
	inCall := func(age time.Duration, durations ...*pb.Quantile) Owner {
		return Owner{CPUs: 4, Forecast: &pb.Forecast{Cpus: new(0.0), Durations: durations}, InCall: true, CallAge: age}
	}
	short, long := &pb.Quantile{Share: 0.05, Seconds: 300}, &pb.Quantile{Share: 0.05, Seconds: 900}
	offered := 0
	for _, o := range []Owner{service(8, 0.3), service(4, 0.4), inCall(0, short), inCall(0, long)} {
		if o.CanLend(window) {
			offered += o.CPUs
		}
	}
	assert.Equal(t, 12, offered)

	assert.False(t, Owner{CPUs: 1, Forecast: &pb.Forecast{}}.CanLend(window), "nothing is known of it")
	assert.False(t, inCall(0).CanLend(window), "nothing is known of its calls")
	assert.False(t, inCall(400*time.Second, long).CanLend(window), "it is the time that is left that counts")
	assert.True(t, inCall(0, &pb.Quantile{Share: 0.01, Seconds: 500}, &pb.Quantile{Share: 0.1, Seconds: 1400}).CanLend(window), "no quantile need match")
	assert.True(t, inCall(time.Minute, &pb.Quantile{Share: 0.5, Seconds: 1}, &pb.Quantile{Share: 0.6, Seconds: 7200}).CanLend(window), "it has outlasted the short calls")
}
