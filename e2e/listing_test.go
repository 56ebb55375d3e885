package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/jedib0t/go-pretty/v6/text"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/client"
	pb "github.com/hotpin/hotpin/messages"
	"github.com/hotpin/hotpin/scheduler/dashboard"
)

// failedBatch is more than a page of the dashboard, and more than a screenful.
const failedBatch = 60

// failJobs deploys "check", which fails until a gate opens, and returns the ids of its failed jobs, newest first.
func (c *cluster) failJobs(g gate, argument any) (ids []string) {
	c.t.Helper()
	c.hotpin("deploy", c.source("import os\ndef check(text):\n    if not os.path.exists(%q): raise ValueError(text)", g)+":check")
	for range failedBatch {
		id, err := c.Submit(c.ctx, client.Submission{Function: "check"}, argument)
		require.NoError(c.t, err)
		ids = append([]string{id}, ids...)
	}
	c.await("every job to fail", func() bool {
		counts, err := c.Jobs().Count(c.ctx, "check")
		return err == nil && counts[0].Failed == failedBatch
	})
	return ids
}

func checkFailedJobs(t *testing.T, c *cluster) {
	g := c.gate()
	ids := c.failJobs(g, "\x1b]0;owned\a")
	pass := dashboard.NewPass(c.file.Token, time.Now().Add(time.Hour))
	ask := func(method, path, token string, status int) string {
		t.Helper()
		response := c.http(method, path, token, "", "")
		require.Equal(t, status, response.status, "%s %s: %s", method, path, response.body)
		return response.body
	}

	var paged []string
	for cursor, more := "", true; more; more = cursor != "" {
		var page struct {
			Jobs   []struct{ ID string }
			Cursor string
		}
		require.NoError(t, json.Unmarshal([]byte(ask(http.MethodGet, "/v1/jobs?state=failed&since=1d&limit=25&cursor="+url.QueryEscape(cursor), pass, http.StatusOK)), &page))
		assert.LessOrEqual(t, len(page.Jobs), 25)
		for _, job := range page.Jobs {
			paged = append(paged, job.ID)
		}
		cursor = page.Cursor
	}
	assert.Equal(t, ids, paged)

	screenful := c.onTerminal("", "jobs", "check").wait()
	assert.Contains(t, screenful, ids[0], "an id is never wrapped")
	assert.Contains(t, screenful, "--limit 0")
	assert.Contains(t, screenful, "check has 60 jobs: 60 failed.")
	assert.Less(t, strings.Count(screenful, "\n"), 40)
	assert.LessOrEqual(t, text.LongestLineLen(screenful), terminalWidth, screenful)
	for _, shown := range []string{screenful, c.onTerminal("", "jobs", "show", ids[0]).wait()} {
		assert.Contains(t, shown, `ValueError: \x1b]0;owned\a`)
	}

	for _, path := range []string{"/v1/jobs/retry", "/v1/jobs/purge", "/v1/jobs/retry?function=check&ids=" + ids[0]} {
		ask(http.MethodPost, path, c.file.Token, http.StatusBadRequest)
	}
	assert.Contains(t, ask(http.MethodGet, "/v1/jobs?function=chekc", pass, http.StatusNotFound), "did you mean")

	c.open(g)
	assert.Contains(t, ask(http.MethodPost, "/v1/jobs/retry?ids="+ids[0]+","+ids[1], pass, http.StatusOK), `"changed":2,`)
	retried, err := c.Jobs().RetryFailed(c.ctx, "check")
	require.NoError(t, err)
	assert.EqualValues(t, failedBatch-2, retried.Changed)
	_, err = c.Result(c.ctx, ids[2])
	require.NoError(t, err)
	job, arguments, err := c.Jobs().Get(c.ctx, ids[2])
	require.NoError(t, err)
	assert.Equal(t, []any{pb.JobSucceeded, uint32(2), 1}, []any{job.State, job.Attempts, len(arguments)})
}

func checkDashboardJobs(t *testing.T, c *cluster, chromium *chromium) {
	g := c.gate()
	ids := c.failJobs(g, []any{markup + strings.Repeat("w", 300), json.Number("12345678901234567890")})
	held := c.gate()
	for range 3 {
		_, err := c.Submit(c.ctx, client.Submission{Function: "work"}, held)
		require.NoError(t, err)
	}

	b := chromium.openDashboard(c, "view=jobs")
	b.sees(".states", fmt.Sprint("failed", failedBatch))
	b.activate("a", "60 of check")
	b.sees("[aria-pressed=true]", "failed")
	b.sees("tbody tr:first-child", ids[0])
	b.sees("tbody", markup)
	assert.Empty(t, b.texts("img, i"))
	b.isLegible()
	b.do(chromedp.Click(chromedp.CSS(".pages button:last-child")))
	b.sees("tbody tr:first-child", ids[50])
	assert.Len(t, b.texts("tbody tr"), failedBatch-50)

	b.do(chromedp.Click(chromedp.CSS("tbody a")))
	b.sees("[aria-label=Arguments]", "12345678901234567890")
	b.sees("[aria-label=Error]", markup)
	b.sees("[aria-label=Error]", "Traceback")
	assert.Empty(t, b.texts("img, i"))
	b.isLegible()
	c.open(g)
	b.activate("button", "Retry this job")
	b.sees(".heading", "succeeded")

	b.visit("view=jobs&of=check", "Jobs")
	b.sees("button", "Retry 59 failed jobs")
	b.do(chromedp.Click(chromedp.CSS("button.primary")))
	b.sees("[role=status]", "Retried 59 jobs.")
	b.sees(".states", "failed0")

	b.visit("view=jobs&job="+strings.Repeat("0", 32), "Job")
	b.sees(".notice", "it may have expired")
	b.visit("view=functions", "Functions")
	b.sees("tbody", "oldest job")
	b.visit("view=jobs", "Jobs")
	b.sees(".heading", "2 queued, oldest job")
	c.open(held)
}
