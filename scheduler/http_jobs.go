package scheduler

import (
	"net/http"
	"time"

	"github.com/hotpin/hotpin/internal/call/jobview"
	pb "github.com/hotpin/hotpin/messages"
)

// retryTime is how long one HTTP request goes on retrying pages of failed jobs, so that most callers need no cursor.
const retryTime = 5 * time.Second

func (s *scheduler) httpListJobs(w http.ResponseWriter, r *http.Request) {
	list := &pb.ListJobs{}
	query := parameters{"function": &list.Function, "state": &list.State, "since": &list.Since, "cursor": &list.Cursor, "limit": &list.Limit}
	writeDetail(w, s.answerHTTP(r, &pb.Message{Body: &pb.Message_ListJobs{ListJobs: list}}, query), (*pb.GenericResponse).GetJobs)
}

func (s *scheduler) httpCountJobs(w http.ResponseWriter, r *http.Request) {
	count := &pb.CountJobs{}
	m := &pb.Message{Body: &pb.Message_CountJobs{CountJobs: count}}
	writeDetail(w, s.answerHTTP(r, m, parameters{"function": &count.Function}), (*pb.GenericResponse).GetJobCounts)
}

func (s *scheduler) httpGetJob(w http.ResponseWriter, r *http.Request) {
	response := s.answerHTTP(r, &pb.Message{Body: &pb.Message_GetJob{GetJob: &pb.GetJob{Id: r.PathValue("id")}}}, nil)
	writeRendered(w, response, func() ([]byte, error) {
		return jobview.JSON(response.GetResponse().GetJob(), pb.ArgumentsOf(response.Values))
	})
}

func (s *scheduler) httpRetryJobs(w http.ResponseWriter, r *http.Request) {
	retry, total, began := &pb.RetryJobs{}, &pb.JobsChanged{}, time.Now()
	if err := readQuery(r, parameters{"function": &retry.Function, "cursor": &retry.Cursor, "ids": &retry.Ids}); err != nil {
		writeError(w, err)
		return
	}
	for {
		m := &pb.Message{Body: &pb.Message_RetryJobs{RetryJobs: retry}}
		response := s.answer(r.Context(), nil, m, s.relayed(nil, m))
		total.Add(response.GetResponse().GetJobsChanged())
		if response.Err() != nil || total.Cursor == "" || time.Since(began) >= retryTime {
			writeRendered(w, response, func() ([]byte, error) { return pb.MarshalJSON(total) })
			return
		}
		retry = &pb.RetryJobs{Function: retry.Function, Cursor: total.Cursor}
	}
}

func (s *scheduler) httpPurgeJobs(w http.ResponseWriter, r *http.Request) {
	purge := &pb.PurgeJobs{}
	m := &pb.Message{Body: &pb.Message_PurgeJobs{PurgeJobs: purge}}
	writeDetail(w, s.answerHTTP(r, m, parameters{"function": &purge.Function}), (*pb.GenericResponse).GetJobsChanged)
}
