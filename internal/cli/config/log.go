package config

import (
	"os"

	"github.com/sirupsen/logrus"
	"github.com/spf13/pflag"

	"github.com/hotpin/hotpin/internal/cli/config/setting"
	"github.com/hotpin/hotpin/internal/cli/terminal"
	"github.com/hotpin/hotpin/internal/host/logfile"
)

const timestampFormat = "2006-01-02T15:04:05.000Z07:00"

// Log says how a process writes its own log. Its zero value has the defaults.
type Log struct{ format, level string }

var logFlags = []string{"log-format", "log-level"}

func (s *Log) declare(flags *pflag.FlagSet) {
	setting.Choice(flags, &s.format, "log-format", "the `format` of hotpin's own logs", "text", "json")
	setting.Choice(flags, &s.level, "log-level", "the lowest `level` that they have", "info", "debug", "warn", "error")
}

// IsJSON reports whether the log is for programs to read.
func (s Log) IsJSON() bool { return s.format == "json" }

// Logger returns a logger that writes to standard error.
func (s Log) Logger() *logrus.Logger {
	log := logrus.New()
	log.SetOutput(logfile.Stderr())
	if s.IsJSON() {
		log.SetFormatter(&logrus.JSONFormatter{TimestampFormat: timestampFormat, DisableHTMLEscape: true})
	} else {
		log.SetFormatter(&logrus.TextFormatter{FullTimestamp: true, TimestampFormat: timestampFormat, DisableColors: !terminal.Of(os.Stderr).Colour})
	}
	if level, err := logrus.ParseLevel(s.level); err == nil {
		log.SetLevel(level)
	}
	return log
}
