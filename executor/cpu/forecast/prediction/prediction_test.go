package prediction

import (
	"crypto/tls"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/testkit"
)

const document = `{"model_version": "1", "model_instance_id": "a", "prediction_ts_ms": 1, "meta_data": null, "predictions": [
	{"job_id": "f", "memMB": null, "net_transMbps": null, "net_recvMbps": null, "duration": "0.5=90;0.05=30", "cpu": [
		{"quantile": "p50", "horizon_minutes": [10, 20], "preds": [0.1, 0.2]},
		{"quantile": "p95", "horizon_minutes": [10, 20], "preds": [0.3, 0.4]}]},
	{"job_id": "unknown", "cpu": null},
	{"job_id": "empty", "cpu": [{"quantile": "p95", "preds": []}]}]}`

func TestPredictionsComeOverMutualTLS(t *testing.T) {
	certificate := testkit.NewCertificate(t)
	url := certificate.ServeMutually(t, document)
	_, err := New(url, &tls.Config{RootCAs: certificate.Pool}).fetch(t.Context())
	require.Error(t, err)

	pair, err := tls.LoadX509KeyPair(certificate.File, certificate.KeyFile)
	require.NoError(t, err)
	forecasts, err := New(url, &tls.Config{RootCAs: certificate.Pool, Certificates: []tls.Certificate{pair}}).fetch(t.Context())
	require.NoError(t, err)
	require.Len(t, forecasts, 1)
	assert.Equal(t, new(0.3), forecasts["f"].Cpus)
	assert.InDelta(t, 30, forecasts["f"].Durations[0].Seconds, 0)

	_, err = parse(strings.NewReader("<html>"))
	assert.ErrorContains(t, err, "not in the format")
}

func TestOneBadDurationVoidsAll(t *testing.T) {
	assert.Len(t, parseDurations("0.05=30;0.5=90"), 2)
	for _, bad := range []string{"0.05=30;x", "", "5=30", "0.5=-1", "NaN=1", "0.5=Inf"} {
		assert.Empty(t, parseDurations(bad), bad)
	}
}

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
