// Sockets on loopback. Go turns Nagle's algorithm off by itself.

package main

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"
)

const bufferSize = 1024

// listen starts a goroutine for each connection, and returns the address.
func listen(serve func(net.Conn)) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() {
		for {
			conn := must(listener.Accept())
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return listener.Addr().String()
}

func echo(j *job) {
	const connections, messageSize = 100, 64
	trips := j.each(2000, connections)
	address := listen(func(conn net.Conn) {
		buffer := make([]byte, bufferSize)
		for {
			length, err := conn.Read(buffer)
			if err == io.EOF {
				return
			}
			check(err)
			must(conn.Write(buffer[:length]))
		}
	})
	counts := results(connections, func(uint64) (intact uint64) {
		conn := must(net.Dial("tcp", address))
		defer conn.Close()
		message, reply := make([]byte, messageSize), make([]byte, bufferSize)
		for trip := range trips {
			for i := range message {
				message[i] = byte(trip)
			}
			must(conn.Write(message))
			length := must(io.ReadAtLeast(conn, reply, messageSize))
			intact += uint64(one(bytes.Equal(reply[:length], message)))
		}
		return intact
	})
	j.finish(sum(counts), is(connections*trips))
}

// http is the minimal server of common/src/http.rs, not net/http, which does far more.
func http(j *job, stalls bool) {
	const slowEvery, stall = 100, 10 * time.Millisecond
	response := []byte("HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 13\r\n\r\nHello, world!")
	var served atomic.Uint64
	address := listen(func(conn net.Conn) {
		buffer := make([]byte, bufferSize)
		lineHasText := false
		for {
			length, err := conn.Read(buffer)
			if err != nil {
				return
			}
			for _, b := range buffer[:length] {
				switch {
				case b == '\r':
				case b != '\n':
					lineHasText = true
				case lineHasText:
					lineHasText = false
				default:
					if served.Add(1)%slowEvery == 0 && stalls {
						blockThread(stall)
					}
					if _, err := conn.Write(response); err != nil {
						return
					}
				}
			}
		}
	})
	fmt.Printf("http://%s/\n", address)
	must(io.Copy(io.Discard, os.Stdin))
	// Only the load generator knows the right count, so the driver checks it.
	count := served.Load()
	j.finish(count, is(count))
}
