// The workloads in Go. The command line and the report are those of the Rust sides.
package main

import (
	"fmt"
	"math"
	"os"
	"strconv"
	"syscall"
	"time"
)

// The exit status for a workload that this side does not have.
const unsupported = 3

var workloads = map[string]func(*job){
	"spawn": spawn, "spawn_join": spawnJoin, "skynet": skynet, "yield": yield,
	"fanout": fanout, "forkjoin": forkjoin,
	"pingpong": pingpong, "ring": ring, "mpmc": mpmc, "select": selects, "sieve": sieve,
	"stages": stages, "strings": stringPipeline, "feed": feed,
	"mutex": mutex, "rwlock": rwlock, "sleep": sleep,
	"park": park, "park_warm": parkWarm, "memory": memory,
	"hog": hog, "block": block, "wake": wake,
	"echo": echo, "http": func(j *job) { http(j, false) }, "http_block": func(j *job) { http(j, true) },
}

func main() {
	if len(os.Args) < 2 {
		exit(2, "usage: [GOMAXPROCS=N] BIN WORKLOAD [SCALE]")
	}
	j := &job{scale: 1}
	if len(os.Args) > 2 {
		scale, err := strconv.ParseFloat(os.Args[2], 64)
		if err != nil || !(scale > 0) || math.IsInf(scale, 0) {
			exit(2, "the scale `%s` is not a positive number", os.Args[2])
		}
		j.scale = scale
	}
	workload, found := workloads[os.Args[1]]
	if !found {
		exit(unsupported, "this side has no `%s`", os.Args[1])
	}

	j.start()
	workload(j)
}

// A job is one sample.
type job struct {
	scale      float64
	size       uint64
	operations uint64 // what the time is divided by, where the figure is a cost for each
	wallStart  time.Time
	cpuStart   time.Duration
	figures    string
}

// scaled sets and returns the dimension that SCALE multiplies.
func (j *job) scaled(base float64) uint64 {
	j.size = max(2, uint64(math.Round(base*j.scale)))
	return j.size
}

// each is scaled for a figure that is the cost of each of size times groups operations.
func (j *job) each(base float64, groups uint64) uint64 {
	j.operations = j.scaled(base) * groups
	return j.size
}

func (j *job) start() {
	j.cpuStart = cpuTime()
	j.wallStart = time.Now()
}

func (j *job) record(key string, value float64) {
	j.figures += fmt.Sprintf("%s=%.3f ", key, value)
}

// finish stops the clocks, checks the answer, prints the report and exits.
func (j *job) finish(answer uint64, right func() uint64) {
	wall, cpu := time.Since(j.wallStart), cpuTime()-j.cpuStart
	if want := right(); answer != want {
		exit(1, "%s gave a wrong answer: %d, not %d", os.Args[1], answer, want)
	}
	if j.operations > 0 {
		j.record("ns_each", float64(wall)/float64(j.operations))
	}
	j.record("wall_ms", millis(wall))
	j.record("cpu_ms", millis(cpu))
	fmt.Printf("%ssize=%d answer=%d\n", j.figures, j.size, answer)
	os.Exit(0)
}

// is gives finish a right answer that takes no time to work out.
func is(right uint64) func() uint64 {
	return func() uint64 { return right }
}

func millis(d time.Duration) float64 {
	return float64(d) / float64(time.Millisecond)
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func exit(status int, format string, args ...any) {
	fmt.Fprintf(os.Stderr, format+"\n", args...)
	os.Exit(status)
}
