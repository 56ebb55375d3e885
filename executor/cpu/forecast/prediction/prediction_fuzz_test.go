package prediction

import (
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func FuzzParse(f *testing.F) {
	f.Add(document)
	f.Add(`{"predictions": [null, {"duration": "1=1e999;NaN=1", "cpu": [{"quantile": "p95", "preds": [-1]}]}]}`)
	f.Fuzz(func(t *testing.T, body string) {
		forecasts, _ := parse(strings.NewReader(body))
		isAmount := func(n float64) bool { return n >= 0 && !math.IsInf(n, 0) }
		for _, forecast := range forecasts {
			assert.True(t, forecast.Cpus != nil || forecast.Durations != nil, "an empty forecast would hide hotpin's own")
			assert.True(t, isAmount(forecast.GetCpus()), "%v", forecast)
			var share float64
			for _, q := range forecast.Durations {
				assert.True(t, share <= q.Share && q.Share <= 1 && isAmount(q.Seconds), "%v", forecast)
				share = q.Share
			}
		}
	})
}
