package worker

import (
	"bytes"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/hotpin/hotpin/internal/base/limit"
	"github.com/hotpin/hotpin/internal/code/workerproto"
	pb "github.com/hotpin/hotpin/messages"
)

// Lines are bounded text, and are the same wherever the pipe's reads divide them.
func FuzzSplitLines(f *testing.F) {
	f.Add([]byte("a\r\n\n10%\r50%\n\xffrest"), uint16(1), uint16(2))
	f.Add([]byte("é"), uint16(maxLine), uint16(maxLine+1))
	f.Fuzz(func(t *testing.T, piece []byte, times, cut uint16) {
		text := bytes.Repeat(piece, min(int(times), 4*maxLine/(len(piece)+1)))
		whole, _ := splitLines(text, true)
		at := min(int(cut), len(text))
		lines, rest := splitLines(text[:at], false)
		require.LessOrEqual(t, len(rest), maxLine)
		more, _ := splitLines(append(rest, text[at:]...), true)
		require.Equal(t, whole, append(lines, more...))
		for _, line := range whole {
			require.True(t, utf8.ValidString(line) && utf8.RuneCountInString(line) <= maxLine && !strings.ContainsAny(line, "\r\n"), "%q", line)
		}
	})
}

// A slot yields only its own call's result, and nothing from beyond its end.
func FuzzResultSlots(f *testing.F) {
	for _, size := range []int{1, slotSize - workerproto.HeaderSize - workerproto.ValueHeaderSize, slotSize} {
		f.Add(workerproto.Frame{Kind: workerproto.Result, ID: 1, Values: []*pb.Value{{Codec: pb.Bytes, Data: make([]byte, size)}}}.Append(nil))
	}
	s, err := newResultSlots()
	require.NoError(f, err)
	f.Cleanup(s.close)
	f.Fuzz(func(t *testing.T, left []byte) {
		memory := make([]byte, 2*slotSize)
		copy(memory, left)
		_, err := s.file.WriteAt(memory, 0)
		require.NoError(t, err)
		if frame, ok := s.result(0, 1); ok {
			require.Equal(t, uint64(1), frame.ID)
			require.True(t, bytes.HasPrefix(memory[:slotSize], frame.Append(nil)))
		}
	})
}

func TestAWorkerThatLeavesAnswersUnreadIsHeldUpUntilItReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		workerEnd, ours := io.Pipe()
		w := &Worker{control: control{to: ours, room: make(chan struct{}, 1)}}
		w.reader.From = bytes.NewReader(workerproto.Frame{Kind: workerproto.Request}.Append(nil))
		answer := workerproto.Frame{Kind: workerproto.Answer, Values: []*pb.Value{{Data: make([]byte, limit.UnreadBytes)}}}
		w.Post(answer)
		taken := make(chan error, 1)
		go func() { taken <- w.read() }()
		synctest.Wait()
		require.Empty(t, taken)
		_, err := io.CopyN(io.Discard, workerEnd, int64(answer.Size()))
		require.NoError(t, err)
		require.NoError(t, <-taken)
	})
}
