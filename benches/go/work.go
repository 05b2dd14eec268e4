// The computing that the workloads do between their waits: the twin of common/src/work.rs.

package main

import (
	"sync"
	"syscall"
	"time"
)

const roundsPerMicro = 540

func seed(index uint64) uint64 {
	return (index + 1) * 0x9e3779b97f4a7c15
}

//go:noinline
func churn(x, micros uint64) uint64 {
	for range micros * roundsPerMicro {
		x ^= x << 13
		x ^= x >> 7
		x ^= x << 17
	}
	return x
}

// combined gives the XOR of the first count seeds after churn, which is linear.
func combined(count, micros uint64) func() uint64 {
	return func() uint64 {
		var all uint64
		for i := range count {
			all ^= seed(i)
		}
		return churn(all, micros)
	}
}

func sumBelow(n uint64) uint64 {
	return n * (n - 1) / 2
}

// blockThread sleeps in a system call, and says whether the full time passed.
func blockThread(d time.Duration) bool {
	start := time.Now()
	left := syscall.NsecToTimespec(int64(d))
	for syscall.Nanosleep(&left, &left) == syscall.EINTR {
	}
	return time.Since(start) >= d
}

// results runs count goroutines at once, giving each its index, and collects what they return.
func results(count uint64, body func(uint64) uint64) []uint64 {
	all := make([]uint64, count)
	var finished sync.WaitGroup
	for i := range count {
		finished.Go(func() { all[i] = body(i) })
	}
	finished.Wait()
	return all
}

func sum[T uint8 | uint64](values []T) (total uint64) {
	for _, value := range values {
		total += uint64(value)
	}
	return total
}

func one(condition bool) uint8 {
	if condition {
		return 1
	}
	return 0
}
