// Package prediction fetches forecasts from a service of the user's. docs/allocators.md has the formats.
package prediction

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	"go.uber.org/atomic"

	pb "github.com/hotpin/hotpin/messages"
)

const (
	interval = time.Minute
	// horizon is how far ahead the first predicted value looks, and so how long a prediction stays valid.
	horizon      = 10 * time.Minute
	timeout      = 10 * time.Second
	maxBodyBytes = 64 << 20
)

// Service is a client of the user's prediction service.
type Service struct {
	url    string
	client *http.Client
	fault  atomic.Error
}

// New returns a client of the service at a URL. The TLS configuration holds the client's certificate.
func New(url string, config *tls.Config) *Service {
	return &Service{url: url, client: &http.Client{
		Timeout:       timeout,
		Transport:     &http.Transport{TLSClientConfig: config, DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// Follow fetches the predictions at each interval until ctx ends, and passes them to
// override. It passes nil once the last good ones are out of date.
func (s *Service) Follow(ctx context.Context, override func(map[string]*pb.Forecast), log logrus.FieldLogger) {
	var fetched time.Time
	for {
		if predictions, err := s.fetch(ctx); err == nil {
			fetched = time.Now()
			override(predictions)
			s.fault.Store(nil)
		} else if ctx.Err() == nil {
			s.fault.Store(fmt.Errorf("the prediction URL failed: %w", err))
			log.WithError(err).Warn("the prediction URL failed")
		}
		if time.Since(fetched) >= horizon {
			override(nil)
		}
		select {
		case <-time.After(interval):
		case <-ctx.Done():
			return
		}
	}
}

// Fault returns why the last fetch failed, or nil. It may be called on a nil Service.
func (s *Service) Fault() error {
	if s == nil {
		return nil
	}
	return s.fault.Load()
}

// fetch returns the forecasts, by function.
func (s *Service) fetch(ctx context.Context) (map[string]*pb.Forecast, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.url, nil)
	if err != nil {
		return nil, err
	}
	response, err := s.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("it answered %s", response.Status)
	}
	return parse(io.LimitReader(response.Body, maxBodyBytes))
}

func parse(body io.Reader) (map[string]*pb.Forecast, error) {
	var document struct {
		Predictions []struct {
			Function string `json:"job_id"`
			CPU      []struct {
				Quantile string    `json:"quantile"`
				Values   []float64 `json:"preds"`
			} `json:"cpu"`
			Duration string `json:"duration"`
		} `json:"predictions"`
	}
	if err := json.NewDecoder(body).Decode(&document); err != nil {
		return nil, fmt.Errorf("its answer is not in the format of docs/allocators.md: %w", err)
	}
	forecasts := map[string]*pb.Forecast{}
	for _, p := range document.Predictions {
		f := &pb.Forecast{Durations: parseDurations(p.Duration)}
		for _, series := range p.CPU {
			if series.Quantile == "p95" && len(series.Values) > 0 && series.Values[0] >= 0 {
				f.Cpus = cmp.Or(f.Cpus, &series.Values[0])
			}
		}
		if f.Cpus != nil || f.Durations != nil {
			forecasts[p.Function] = f
		}
	}
	return forecasts, nil
}

// parseDurations reads quantiles such as "0.05=30;0.5=90". If any pair is invalid, it returns none.
func parseDurations(text string) (quantiles []*pb.Quantile) {
	for pair := range strings.SplitSeq(text, ";") {
		left, right, _ := strings.Cut(pair, "=")
		share, badShare := strconv.ParseFloat(strings.TrimSpace(left), 64)
		seconds, badSeconds := strconv.ParseFloat(strings.TrimSpace(right), 64)
		if inRange := share >= 0 && share <= 1 && seconds >= 0 && !math.IsInf(seconds, 0); badShare != nil || badSeconds != nil || !inRange {
			return nil
		}
		quantiles = append(quantiles, &pb.Quantile{Share: share, Seconds: seconds})
	}
	slices.SortFunc(quantiles, func(a, b *pb.Quantile) int { return cmp.Compare(a.Share, b.Share) })
	return quantiles
}
