// Starting, joining and switching goroutines.

package main

import (
	"runtime"
	"sync"
	"time"
)

func spawn(j *job) {
	n := j.each(1_000_000, 1)
	j.finish(crowd(n, func() bool { return true }, func([]uint8) {}), is(n))
}

func spawnJoin(j *job) {
	n := j.each(500_000, 1)
	result := make(chan uint64, 1)
	var total uint64
	for i := range n {
		go func() { result <- i }()
		total += <-result
	}
	j.finish(total, is(sumBelow(n)))
}

func skynet(j *job) {
	n := j.scaled(1_000_000)
	var total uint64
	skynetNode(0, n, &total)
	j.finish(total, is(sumBelow(n)))
}

func skynetNode(first, end uint64, total *uint64) {
	const fanOut = 10
	if end-first == 1 {
		*total = first
		return
	}
	// One allocation holds what the children share, and is cheaper than a channel.
	var node struct {
		parts    [fanOut]uint64
		finished sync.WaitGroup
	}
	step := (end - first + fanOut - 1) / fanOut
	children := (end - first + step - 1) / step
	node.finished.Add(int(children))
	for child := range children {
		start := first + child*step
		go func() {
			skynetNode(start, min(end, start+step), &node.parts[child])
			node.finished.Done()
		}()
	}
	node.finished.Wait()
	*total = sum(node.parts[:])
}

func yield(j *job) {
	const yielders = 100
	each := j.each(50_000, yielders)
	counts := results(yielders, func(uint64) (resumed uint64) {
		for range each {
			runtime.Gosched()
			resumed++
		}
		return resumed
	})
	j.finish(sum(counts), is(yielders*each))
}

func fanout(j *job) {
	const callers, calls, callMicros, callTimeout = 100, 10, 1, 30 * time.Second
	requests := j.each(200, callers*calls)
	caller := func(id uint64) (answer uint64) {
		timeout := time.NewTimer(callTimeout)
		for request := id * requests; request < (id+1)*requests; request++ {
			var replies [calls]chan uint64
			for call := range replies {
				reply, input := make(chan uint64, 1), seed(request*calls+uint64(call))
				replies[call] = reply
				go func() { reply <- churn(input, callMicros) }()
			}
			for _, reply := range replies {
				timeout.Reset(callTimeout)
				select {
				case value := <-reply:
					answer ^= value
				case <-timeout.C:
					panic("a call timed out")
				}
			}
		}
		return answer
	}
	var answer uint64
	for _, part := range results(callers, caller) {
		answer ^= part
	}
	j.finish(answer, combined(j.operations, callMicros))
}

const leafMicros = 5

func forkjoin(j *job) {
	n := j.scaled(50_000)
	j.finish(fork(0, n), combined(n, leafMicros))
}

func fork(first, count uint64) uint64 {
	if count == 1 {
		return churn(seed(first), leafMicros)
	}
	half := count / 2
	right := make(chan uint64, 1)
	go func() { right <- fork(first+half, count-half) }()
	left := fork(first, half)
	return left ^ <-right
}
