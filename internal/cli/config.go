package cli

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/hotpin/hotpin/internal/cli/config/setting"
	"github.com/hotpin/hotpin/internal/cli/config/yamlfile"
)

const settingsHelp = `Each flag is also a variable and a key of the --config file: --log-level is
HOTPIN_LOG_LEVEL and log_level. A flag overrides a variable, and a variable the file.`

// fileSettings name files, which the configuration file gives from its own folder.
var fileSettings = []string{"store", "tls_cert", "tls_key", "prediction_cert", "prediction_key", "prediction_ca"}

// everySetting returns those of `up` and of the members, in flags of their own.
func everySetting() *pflag.FlagSet {
	all := (&upCommand{}).declare()
	for _, m := range newMembers() {
		all.AddFlagSet(m.configurable)
	}
	return all
}

// configFlag returns the flag that names the configuration file.
func configFlag() *pflag.FlagSet {
	flags := setting.NewSet()
	flags.String("config", "", "a YAML `file` of settings and pools, which up and every member can share")
	return flags
}

// configure fills in the flags that the command line left out, from their variables and then from
// the file that the flag "config" names, and returns that file's pools.
func configure(flags *pflag.FlagSet) (pools []poolConfig, err error) {
	err = setting.FromEnvironment(flags)
	if path := flags.Lookup("config").Value.String(); path != "" {
		var badFile error
		pools, badFile = readConfiguration(path, flags, false)
		err = errors.Join(err, badFile)
	}
	if endpoint := flags.Lookup("otlp-endpoint"); endpoint != nil {
		err = errors.Join(err, setting.FromVariable(endpoint, "OTEL_EXPORTER_OTLP_ENDPOINT"))
	}
	return pools, err
}

// readConfiguration sets flags from a file. Other commands' settings are read into flags that nobody
// looks at, so any command finds any typo. With simulating, nothing that the pools name is going to be run.
func readConfiguration(path string, flags *pflag.FlagSet, simulating bool) (pools []poolConfig, err error) {
	all := setting.NewSet()
	everySetting().VisitAll(func(flag *pflag.Flag) {
		if own := flags.Lookup(flag.Name); own != nil {
			flag = own
		}
		all.AddFlag(flag)
	})
	file, err := yamlfile.Read(path, append(yamlfile.Keys(all), "pools")...)
	if err != nil {
		return nil, fmt.Errorf("read the configuration %s that --config names: %w", path, err)
	}
	note(file.Notes)
	entries := file.Settings(file.Root)
	for _, e := range entries {
		if slices.Contains(fileSettings, e.Key) && e.Value.Tag == "!!str" && !strings.Contains(e.Value.Value, "://") {
			e.Value.Value = file.Locate(e.Value.Value)
		}
	}
	declared, hasPools := yamlfile.Extract(&entries, "pools")
	if file.Apply(entries, all, "pools"); hasPools {
		pools = readPools(file, declared, simulating)
	}
	return pools, file.Err()
}

// withholdSettings keeps their variables from the processes that this one starts. Those are given what they
// are to have as flags, and would be misled by the rest: HOTPIN_JOIN by a lone monitor, or HOTPIN_CONFIG by a worker.
func withholdSettings() { setting.Withhold(setting.NewSet(everySetting(), configFlag())) }
