// Waiting on locks, on timers and in crowds.

package main

import (
	"os"
	"strconv"
	"strings"
	"sync"
	"time"
)

const lockers = 64

func mutex(j *job) {
	each := j.each(100_000, lockers)
	var counter struct {
		sync.Mutex
		value uint64
	}
	results(lockers, func(uint64) uint64 {
		for range each {
			counter.Lock()
			counter.value++
			counter.Unlock()
		}
		return 0
	})
	j.finish(counter.value, is(lockers*each))
}

func rwlock(j *job) {
	const writeEvery = 100
	each := j.each(50_000, lockers)
	var table struct {
		sync.RWMutex
		entries [8]uint64
	}
	wholeReads := results(lockers, func(uint64) (whole uint64) {
		for access := uint64(1); access <= each; access++ {
			if access%writeEvery == 0 {
				table.Lock()
				for i := range table.entries {
					table.entries[i]++
				}
				table.Unlock()
			} else {
				table.RLock()
				whole += uint64(one(table.entries[0] == table.entries[7]))
				table.RUnlock()
			}
		}
		return whole
	})
	j.finish(sum(wholeReads)+table.entries[0], is(lockers*each))
}

// crowd starts count goroutines, calls meanwhile, and counts those whose body returns true.
func crowd(count uint64, body func() bool, meanwhile func(marks []uint8)) uint64 {
	marks := make([]uint8, count)
	var finished sync.WaitGroup
	finished.Add(int(count))
	for i := range marks {
		mark := &marks[i]
		go func() {
			*mark = one(body())
			finished.Done()
		}()
	}
	meanwhile(marks)
	finished.Wait()
	return sum(marks)
}

func sleep(j *job) {
	const naps, nap = 5, 10 * time.Millisecond
	n := j.scaled(100_000)
	sleeper := func() bool {
		start := time.Now()
		for range naps {
			time.Sleep(nap)
		}
		return time.Since(start) >= naps*nap
	}
	j.finish(crowd(n, sleeper, func([]uint8) {}), is(n))
}

func parkAll(count uint64, whileParked func()) uint64 {
	gate := make(chan struct{})
	var started sync.WaitGroup
	started.Add(int(count))
	waiter := func() bool {
		started.Done()
		_, open := <-gate
		return !open
	}
	return crowd(count, waiter, func(marks []uint8) {
		started.Wait()
		whileParked()
		if sum(marks) != 0 {
			panic("goroutines woke early")
		}
		close(gate)
	})
}

func park(j *job) {
	n := j.each(100_000, 1)
	j.finish(parkAll(n, func() {}), is(n))
}

func parkWarm(j *job) {
	parkAll(j.scaled(100_000), func() {})
	j.start()
	park(j)
}

func memory(j *job) {
	n, before := j.scaled(100_000), footprint()
	j.finish(parkAll(n, func() { j.record("bytes", (footprint()-before)/float64(n)) }), is(n))
}

// footprint gives the bytes of resident memory and page tables that the process holds.
func footprint() (bytes float64) {
	for line := range strings.Lines(string(must(os.ReadFile("/proc/self/status")))) {
		if fields := strings.Fields(line); fields[0] == "VmRSS:" || fields[0] == "VmPTE:" {
			bytes += must(strconv.ParseFloat(fields[1], 64)) * 1024
		}
	}
	return bytes
}
