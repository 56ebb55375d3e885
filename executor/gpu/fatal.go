package gpu

import "regexp"

// fatalError matches the errors after which CUDA fails every call until the process
// exits, in the words of its runtime and in the names of its driver. Running out of memory is not one.
var fatalError = regexp.MustCompile(`(?i)illegal memory access|device-side assert triggered|unspecified launch failure|` +
	`misaligned address|illegal instruction was|hardware stack error|uncorrectable (ECC|NVLink)|launch timed out|invalid program counter|` +
	`cuda_?error_?(illegal_?(address|instruction)|assert|launch_?(failed|failure|timeout)|misaligned|hardware_?stack|(ecc|nvlink)_?uncorrectable|invalid_?(pc|address_?space)|contained)`)

// FatalError returns the words in an exception which show that its process can no longer use its GPU, or "".
func FatalError(exception string) string { return fatalError.FindString(exception) }
