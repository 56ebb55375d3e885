package cli

import (
	"os"

	"github.com/sirupsen/logrus"
	"github.com/spf13/pflag"

	"github.com/hotpin/hotpin/internal/cli/config/setting"
	"github.com/hotpin/hotpin/internal/cli/terminal"
	"github.com/hotpin/hotpin/internal/host/logfile"
)

const logTime = "2006-01-02T15:04:05.000Z07:00"

// logSettings say how a process writes its own log. Their zero value is the default.
type logSettings struct{ logFormat, logLevel string }

var logSettingNames = []string{"log-format", "log-level"}

func (s *logSettings) declare(flags *pflag.FlagSet) {
	setting.Choice(flags, &s.logFormat, "log-format", "the `format` of hotpin's own logs", "text", "json")
	setting.Choice(flags, &s.logLevel, "log-level", "the lowest `level` that they have", "info", "debug", "warn", "error")
}

func (s *logSettings) logger() *logrus.Logger {
	log := logrus.New()
	log.SetOutput(logfile.Stderr())
	if s.logFormat == "json" {
		log.SetFormatter(&logrus.JSONFormatter{TimestampFormat: logTime, DisableHTMLEscape: true})
	} else {
		log.SetFormatter(&logrus.TextFormatter{FullTimestamp: true, TimestampFormat: logTime, DisableColors: !terminal.Of(os.Stderr).Colour})
	}
	if level, err := logrus.ParseLevel(s.logLevel); err == nil {
		log.SetLevel(level)
	}
	return log
}
