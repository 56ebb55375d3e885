package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/redis/go-redis/v9/maintnotifications"
)

const (
	openTimeout = 10 * time.Second
	// ioTimeout has room for the largest payload. A request's own deadline is usually sooner.
	ioTimeout = 30 * time.Second
)

// needs are the settings without which Redis may lose a write that it has acknowledged.
var needs = []struct{ setting, value string }{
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
	ctx, cancel := context.WithTimeout(ctx, openTimeout)
	defer cancel()
	if err := e.client.Ping(ctx).Err(); err != nil {
		return nil, errors.Join(fmt.Errorf("open the store %s: %w; start Redis there, or correct --store", e, err), e.Close())
	}
	return e, nil
}

// Risks implements [engine.Engine].
func (e *Engine) Risks(ctx context.Context) (risks []string) {
	var wanted, wrong []string
	hidden := false
	for _, need := range needs {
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
