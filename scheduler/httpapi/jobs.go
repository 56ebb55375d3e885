package httpapi

import (
	"net/http"
	"time"

	"github.com/hotpin/hotpin/internal/call/jobview"
	pb "github.com/hotpin/hotpin/messages"
)

// maxRetryTime is how long one HTTP request goes on retrying pages of failed jobs, so that most callers need no cursor.
const maxRetryTime = 5 * time.Second

func (a *api) listJobs(w http.ResponseWriter, r *http.Request) {
	list := &pb.ListJobs{}
	query := parameters{"function": &list.Function, "state": &list.State, "since": &list.Since, "cursor": &list.Cursor, "limit": &list.Limit}
	writeDetail(w, a.ask(r, &pb.Message{Body: &pb.Message_ListJobs{ListJobs: list}}, query), (*pb.GenericResponse).GetJobs)
}

func (a *api) countJobs(w http.ResponseWriter, r *http.Request) {
	count := &pb.CountJobs{}
	m := &pb.Message{Body: &pb.Message_CountJobs{CountJobs: count}}
	writeDetail(w, a.ask(r, m, parameters{"function": &count.Function}), (*pb.GenericResponse).GetJobCounts)
}

func (a *api) getJob(w http.ResponseWriter, r *http.Request) {
	response := a.ask(r, &pb.Message{Body: &pb.Message_GetJob{GetJob: &pb.GetJob{Id: r.PathValue("id"), Brief: true}}}, nil)
	writeRendered(w, response, func() ([]byte, error) {
		return jobview.JSON(response.GetResponse().GetJob(), pb.ArgumentsOf(response.Values))
	})
}

func (a *api) retryJobs(w http.ResponseWriter, r *http.Request) {
	retry, total, began := &pb.RetryJobs{}, &pb.JobsChanged{}, time.Now()
	if err := readQuery(r, parameters{"function": &retry.Function, "cursor": &retry.Cursor, "ids": &retry.Ids}); err != nil {
		writeError(w, err)
		return
	}
	for {
		response := a.scheduler.Ask(r.Context(), &pb.Message{Body: &pb.Message_RetryJobs{RetryJobs: retry}})
		total.Add(response.GetResponse().GetJobsChanged())
		if response.Err() != nil || total.Cursor == "" || time.Since(began) >= maxRetryTime {
			writeRendered(w, response, func() ([]byte, error) { return pb.MarshalJSON(total) })
			return
		}
		retry = &pb.RetryJobs{Function: retry.Function, Cursor: total.Cursor}
	}
}

func (a *api) purgeJobs(w http.ResponseWriter, r *http.Request) {
	purge := &pb.PurgeJobs{}
	m := &pb.Message{Body: &pb.Message_PurgeJobs{PurgeJobs: purge}}
	writeDetail(w, a.ask(r, m, parameters{"function": &purge.Function}), (*pb.GenericResponse).GetJobsChanged)
}
