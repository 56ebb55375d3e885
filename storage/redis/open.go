package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/redis/go-redis/v9/maintnotifications"
	"golang.org/x/mod/semver"
)

const (
	// minVersion is the first version of Redis whose ZRANGE has BYLEX.
	minVersion  = "6.2"
	openTimeout = 10 * time.Second
	// ioTimeout has room for the largest payload. A request's own deadline is usually sooner.
	ioTimeout = 30 * time.Second
)

// durableSettings are the settings without which Redis may lose a write that it has acknowledged.
var durableSettings = []struct{ setting, value string }{
	{"appendonly", "yes"},
	{"appendfsync", "always"},
	{"no-appendfsync-on-rewrite", "no"},
	{"maxmemory-policy", "noeviction"},
}

func init() { logging.Disable() } // The library would print each failure that it also returns.

// Open connects to a redis:// or rediss:// URL, which names Sentinels if it has
// a master_name.
func Open(ctx context.Context, address string) (*Engine, error) {
	e, err := newEngine(address)
	if err != nil {
		return nil, fmt.Errorf("the store's URL must look like redis://:PASSWORD@HOST:6379/0: %w", err)
	}
	e.committing = make(chan struct{}, max(1, e.client.Options().PoolSize*3/4))
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	if err := e.checkServer(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("open the store %s: %w", e, err), e.Close())
	}
	// Redis hangs up on a larger value. Its query buffer holds a whole commit, and so needs room beside the value.
	e.maxValue = min(e.size(ctx, "proto-max-bulk-len", 512<<20), e.size(ctx, "client-query-buffer-limit", 1<<30)/2)
	return e, nil
}

func (e *Engine) checkServer(ctx context.Context) error {
	if err := e.client.Ping(ctx).Err(); redis.IsLoadingError(err) {
		return fmt.Errorf("%w; try again once it has", err)
	} else if err != nil {
		return fmt.Errorf("%w; start Redis there, or correct --store", err)
	}
	info := e.client.InfoMap(ctx, "server") // A server that hides its mode or its version is accepted.
	version := info.Item("Server", "redis_version")
	switch mode := cmp.Or(info.Item("Server", "redis_mode"), info.Item("Server", "server_mode")); {
	case mode == "cluster":
		return errors.New("it is a Redis Cluster, which has no transactions across keys; use one Redis, alone or behind Sentinel")
	case mode == "sentinel":
		return errors.New("it is a Sentinel; add ?master_name=NAME to --store")
	case version != "" && semver.Compare("v"+version, "v"+minVersion) < 0:
		return fmt.Errorf("it is Redis %s; use %s or later", version, minVersion)
	}
	return nil
}

// size returns a setting in bytes, or its default if the server hides it.
func (e *Engine) size(ctx context.Context, setting string, usual int) int {
	size, _ := strconv.Atoi(e.client.ConfigGet(ctx, setting).Val()[setting])
	return cmp.Or(size, usual)
}

// Risks implements [engine.Engine].
func (e *Engine) Risks(ctx context.Context) (risks []string) {
	var wanted, wrong []string
	hidden := false
	for _, need := range durableSettings {
		wanted = append(wanted, need.setting+" "+need.value)
		found, err := e.client.ConfigGet(ctx, need.setting).Result()
		if hidden = hidden || err != nil; err == nil && found[need.setting] != need.value {
			wrong = append(wrong, fmt.Sprintf("%s %s (it is %s)", need.setting, need.value, found[need.setting]))
		}
	}
	if hidden {
		risks = append(risks, fmt.Sprintf("%s does not show its settings, and may lose what was acknowledged unless it has %s", e, strings.Join(wanted, ", ")))
	}
	if wrong != nil {
		risks = append(risks, fmt.Sprintf("%s may lose what was acknowledged; set %s", e, strings.Join(wrong, ", ")))
	}
	return risks
}

func newEngine(address string) (*Engine, error) {
	u, err := url.Parse(address)
	// Such a character cuts the password short, and the rest would be taken for a host or shown in an error.
	if err != nil || strings.Contains(u.Path+u.Fragment, "@") || (u.User == nil && strings.Contains(u.RawQuery, "@") && !u.Query().Has("master_name")) {
		return nil, errors.New("it does not parse; percent-encode any of / ? # @ % in the password")
	}
	e := &Engine{name: u.Scheme + "://" + u.Host + u.Path, sentinel: u.Query().Has("master_name")}
	if e.sentinel {
		o, err := redis.ParseFailoverURL(address)
		if err != nil {
			return nil, err
		}
		o.ContextTimeoutEnabled, o.ReadTimeout = true, cmp.Or(o.ReadTimeout, ioTimeout)
		e.client = redis.NewFailoverClient(o)
		return e, nil
	}
	o, err := redis.ParseURL(address)
	if err != nil {
		return nil, err
	}
	o.ContextTimeoutEnabled, o.ReadTimeout = true, cmp.Or(o.ReadTimeout, ioTimeout)
	o.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled} // Those could send us to another address.
	e.client = redis.NewClient(o)
	return e, nil
}
