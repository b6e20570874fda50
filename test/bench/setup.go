package main

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"runtime"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/tidewire/tidewire/test/bench/systems"
	"github.com/tidewire/tidewire/test/support/process"
)

var versionNumber = regexp.MustCompile(`\d+(\.\d+)+`)

// describe names the hardware, the versions and the method.
func (o options) describe(ctx context.Context, lab *systems.Lab) (string, error) {
	var kernel unix.Utsname
	var memory unix.Sysinfo_t
	_, _ = unix.Uname(&kernel), unix.Sysinfo(&memory) // Both fail only on a bad pointer.
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return "", err
	}
	cpus, err := proc.CPUInfo()
	if err != nil {
		return "", err
	}

	versions := []string{runtime.Version()}
	for _, program := range []struct{ name, path, argument string }{
		{"PostgreSQL", process.InCheckout(".tools", fmt.Sprint("postgres-", lab.Postgres.Version), "bin", "postgres"), "--version"},
		{"Centrifugo", o.centrifugo, "version"},
		{"anycable-go", o.anyCable, "--version"},
	} {
		if program.path == "" {
			continue
		}
		version, err := process.Run(ctx, exec.Command(program.path, program.argument))
		if err != nil {
			return "", err
		}
		versions = append(versions, program.name+" "+versionNumber.FindString(version))
	}
	return fmt.Sprintf(`- Hardware: %d cores (%s), %.0f GiB, Linux %s. Servers, PostgreSQL and the load generator share them, over loopback.
- Versions: %s. PostgreSQL has fsync on.
- Cells: the median of %d runs (lowest–highest), at -duration %v. Faults are summed over the runs. CPU %% is of one core.
`, runtime.NumCPU(), cpus[0].ModelName, float64(memory.Totalram)/(1<<30), unix.ByteSliceToString(kernel.Release[:]),
		strings.Join(versions, ", "), o.repetitions, o.duration), nil
}
