// Package meter reads the CPU time of processes, to the nanosecond.
package meter

import (
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Stopwatch returns the CPU time used since it was started.
type Stopwatch func() time.Duration

// clock is the process CPU clock, as clock_getcpuclockid names it: all threads, in nanoseconds.
func clock(pid int) (used time.Duration, alive bool) {
	const scheduled = 2
	var now unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|scheduled), &now)
	return time.Duration(now.Nano()), err == nil
}

func clocks(pids []int) map[int]time.Duration {
	used := map[int]time.Duration{}
	for _, pid := range pids {
		if reading, alive := clock(pid); alive {
			used[pid] = reading
		}
	}
	return used
}

func between(before, after map[int]time.Duration) (used time.Duration) {
	for pid, reading := range after {
		used += reading - before[pid]
	}
	return used
}

// Processes times processes that stay alive.
func Processes(pids ...int) Stopwatch {
	before := clocks(pids)
	return func() time.Duration { return between(before, clocks(pids)) }
}

// Family times a process and its children. Only a child that ends meanwhile is counted in coarse ticks.
// The id 0 stands for no process.
func Family(parent int) Stopwatch {
	if parent == 0 {
		return Processes()
	}
	before, reapedBefore := family(parent)
	return func() time.Duration {
		after, reaped := family(parent)
		reaped -= reapedBefore
		for pid, reading := range before {
			if _, alive := after[pid]; !alive {
				reaped -= reading
			}
		}
		return between(before, after) + max(0, reaped)
	}
}

func family(parent int) (living map[int]time.Duration, reaped time.Duration) {
	const tick = 10 * time.Millisecond // USER_HZ
	pids := []int{parent}
	procs, _ := procfs.AllProcs() // Linux always has /proc.
	for _, proc := range procs {
		switch stat, _ := proc.Stat(); parent { // A process that has just ended is nobody's child.
		case stat.PID:
			reaped = time.Duration(stat.CUTime+stat.CSTime) * tick
		case stat.PPID:
			pids = append(pids, stat.PID)
		}
	}
	return clocks(pids), reaped
}
