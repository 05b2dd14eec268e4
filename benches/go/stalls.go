// How long a goroutine is kept waiting by others that compute or block.

package main

import (
	"encoding/binary"
	"os"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"
)

func hog(j *job) {
	const nap = time.Millisecond
	count := 2 * uint64(runtime.GOMAXPROCS(0))
	var started atomic.Uint64
	var stop atomic.Bool
	for range count {
		go func() {
			started.Add(1)
			for !stop.Load() {
			}
		}()
	}
	last, longest := time.Now(), nap
	end := last.Add(time.Duration(j.scaled(500)) * time.Millisecond)
	for last.Before(end) || started.Load() < count {
		time.Sleep(nap)
		now := time.Now()
		last, longest = now, max(longest, now.Sub(last))
	}
	stop.Store(true)
	j.record("late_ms", millis(longest-nap))
	j.finish(started.Load(), is(count))
}

func block(j *job) {
	n := j.scaled(64)
	j.finish(crowd(n, func() bool { return blockThread(50 * time.Millisecond) }, func([]uint8) {}), is(n))
}

func wake(j *job) {
	const eventPeriod = 211 * time.Microsecond
	wanted := j.scaled(4000)
	go halfLoad()
	next := monotonic() + eventPeriod
	timer := timerFile(next, eventPeriod)
	delays := make([]time.Duration, 0, wanted)
	var read [8]byte
	for uint64(len(delays)) < wanted {
		must(timer.Read(read[:]))
		now := monotonic()
		for range binary.NativeEndian.Uint64(read[:]) {
			delays = append(delays, now-next)
			next += eventPeriod
		}
	}
	delays = delays[:wanted]
	slices.Sort(delays)
	for key, perMille := range map[string]uint64{"p50_us": 500, "p99_us": 990, "p999_us": 999} {
		j.record(key, millis(delays[wanted*perMille/1000])*1000)
	}
	j.finish(uint64(len(delays)), is(wanted))
}

func halfLoad() {
	const period, tasks, micros = 2 * time.Millisecond, 20, 50
	batch := tasks * uint64(min(runtime.GOMAXPROCS(0), runtime.NumCPU()))
	// A Ticker would drop the periods that it misses, and so lighten the load.
	for next := time.Now(); ; next = next.Add(period) {
		time.Sleep(time.Until(next))
		for task := range batch {
			go churn(seed(task), micros)
		}
	}
}

const clockMonotonic, timerAbsolute = 1, 1

func monotonic() time.Duration {
	var now syscall.Timespec
	checked(syscall.RawSyscall(syscall.SYS_CLOCK_GETTIME, clockMonotonic, uintptr(unsafe.Pointer(&now)), 0))
	return time.Duration(now.Nano())
}

// timerFile opens a timerfd. It is non-blocking, so Go waits for it in its poller.
func timerFile(first, period time.Duration) *os.File {
	fd := checked(syscall.RawSyscall(syscall.SYS_TIMERFD_CREATE, clockMonotonic, syscall.O_NONBLOCK, 0))
	schedule := [2]syscall.Timespec{syscall.NsecToTimespec(int64(period)), syscall.NsecToTimespec(int64(first))}
	checked(syscall.RawSyscall6(syscall.SYS_TIMERFD_SETTIME, fd, timerAbsolute, uintptr(unsafe.Pointer(&schedule)), 0, 0, 0))
	return os.NewFile(fd, "timerfd")
}

func checked(result, _ uintptr, errno syscall.Errno) uintptr {
	if errno != 0 {
		panic(errno)
	}
	return result
}
