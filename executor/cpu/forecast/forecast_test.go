package forecast

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	pb "github.com/hotpin/hotpin/messages"
)

func TestAForecastFollowsTheRecentPast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		forecaster := New()
		h := forecaster.History(&pb.Function{Name: "f", DeployId: 1})
		after := func(samples int, cpus float64) *float64 {
			for range samples {
				h.RecordCPU(cpus)
			}
			time.Sleep(SampleTime)
			return h.Forecast().Cpus
		}
		assert.Nil(t, after(2, 0), "it is too soon to say")
		assert.Equal(t, new(0.0), after(90, 0))
		assert.Equal(t, new(2.0), after(8, 2), "a rare burst counts")
		assert.Equal(t, new(0.5), after(samplesKept, 0.5))

		for i := range 100 {
			h.RecordCall(time.Duration(100-i) * time.Second)
		}
		forecaster.SetPredictions(map[string]*pb.Forecast{"f": {Cpus: new(3.0)}})
		assert.Equal(t, new(3.0), after(0, 0))
		durations := h.Forecast().Durations
		assert.Equal(t, []float64{5, 50, 95}, []float64{durations[0].Seconds, durations[2].Seconds, durations[4].Seconds})

		forecaster.SetPredictions(nil)
		assert.Nil(t, forecaster.History(&pb.Function{Name: "f", DeployId: 2}).Forecast().Cpus, "a new version starts afresh")
		assert.Equal(t, new(0.5), after(0, 0), "and the old one goes on, in case that fails")
	})
}
