package view

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/hotpin/hotpin/internal/code/upload"
)

func TestUploadBar(t *testing.T) {
	assert.Equal(t, "looking for changed files", UploadBar((&upload.Progress{}).Now()))
	assert.Equal(t, "sending [######################--------]  75%  6.0 GiB of 8.0 GiB", UploadBar(upload.Sending, 6<<30, 8<<30))
}
