// Passing values between goroutines.

package main

import (
	"math"
	"math/big"
	"runtime"
	"strconv"
	"strings"
)

const senders = 4

func sendBelow(end uint64, out chan<- uint64) {
	for value := range end {
		out <- value
	}
}

func increment(in <-chan uint64, out chan<- uint64) {
	for token := range in {
		out <- token + 1
	}
}

// source starts a goroutine that sends count values.
func source[T any](capacity int, count uint64, value func(uint64) T) <-chan T {
	out := make(chan T, capacity)
	go func() {
		for i := range count {
			out <- value(i)
		}
		close(out)
	}()
	return out
}

// stage starts a goroutine that passes on what step makes of each value.
func stage[T any](in <-chan T, step func(T) T) <-chan T {
	out := make(chan T, cap(in))
	go func() {
		for value := range in {
			out <- step(value)
		}
		close(out)
	}()
	return out
}

func pingpong(j *job) {
	trips := j.each(2_000_000, 1)
	ping, pong := make(chan uint64), make(chan uint64)
	go increment(ping, pong)
	var ball uint64
	for range trips {
		ping <- ball
		ball = <-pong
	}
	j.finish(ball, is(trips))
}

func ring(j *job) {
	const laps = 300
	members := j.each(10_000, laps)
	first := make(chan uint64)
	last := first
	for range members - 1 {
		next := make(chan uint64)
		go increment(last, next)
		last = next
	}
	var token uint64
	for range laps {
		first <- token + 1
		token = <-last
	}
	j.finish(token, is(members*laps))
}

func mpmc(j *job) {
	each := j.each(1_000_000, senders)
	values := make(chan uint64, 128)
	go func() {
		results(senders, func(uint64) uint64 {
			sendBelow(each, values)
			return 0
		})
		close(values)
	}()
	totals := results(senders, func(uint64) (total uint64) {
		for value := range values {
			total += value
		}
		return total
	})
	j.finish(sum(totals), is(senders*sumBelow(each)))
}

func selects(j *job) {
	each := j.each(500_000, senders)
	var in [senders]chan uint64
	for i := range in {
		in[i] = make(chan uint64, 16)
		go sendBelow(each, in[i])
	}
	var total uint64
	for range senders * each {
		var value uint64
		select {
		case value = <-in[0]:
		case value = <-in[1]:
		case value = <-in[2]:
		case value = <-in[3]:
		}
		total += value
	}
	j.finish(total, is(senders*sumBelow(each)))
}

func sieve(j *job) {
	// The work grows with the square of the chain's length.
	primes := j.scaled(2000 / math.Sqrt(j.scale))
	candidates := source(0, math.MaxUint32, func(i uint64) uint32 { return uint32(i + 2) })
	var prime uint32
	for range primes {
		prime = <-candidates
		out := make(chan uint32)
		go func(in <-chan uint32, prime uint32) {
			for n := range in {
				if n%prime != 0 {
					out <- n
				}
			}
		}(candidates, prime)
		candidates = out
	}
	j.finish(uint64(prime), func() (n uint64) {
		for found := uint64(0); found < primes; {
			n++
			found += uint64(one(new(big.Int).SetUint64(n).ProbablyPrime(0)))
		}
		return n
	})
}

func stages(j *job) {
	const count, micros = 4, 20
	values := j.scaled(4000)
	output := source(1, values, seed)
	for range count {
		output = stage(output, func(value uint64) uint64 { return churn(value, micros) })
	}
	var answer uint64
	for value := range output {
		answer ^= value
	}
	j.finish(answer, combined(values, count*micros))
}

func stringPipeline(j *job) {
	count := j.each(500_000, 1)
	line := func(i uint64) string { return "request " + strconv.FormatUint(i, 10) + " from the pipeline" }
	label := func(line string) string { return "[" + line + "]" }
	weigh := func(line string) (weight uint64) {
		for i := range len(line) {
			weight += uint64(line[i])
		}
		return weight
	}
	var answer uint64
	for labelled := range stage(stage(source(64, count, line), strings.ToUpper), label) {
		answer += weigh(labelled)
	}
	j.finish(answer, func() (weight uint64) {
		for i := range count {
			weight += weigh(label(strings.ToUpper(line(i))))
		}
		return weight
	})
}

// Go has neither plain threads nor an unbounded channel. The nearest are goroutines that own
// their threads and a channel that never fills.
func feed(j *job) {
	each := j.each(1_000_000, senders)
	values := make(chan uint64, senders*each)
	for range senders {
		go func() {
			runtime.LockOSThread()
			sendBelow(each, values)
		}()
	}
	var total uint64
	for range senders * each {
		total += <-values
	}
	j.finish(total, is(senders*sumBelow(each)))
}
