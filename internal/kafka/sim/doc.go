// Package sim tests Culvert by simulation. Pipelining clients that never retry
// write, commit and read through it in virtual time, while connections are cut
// and stalled at any byte, and brokers hang, restart, close idle connections
// and hand over what they lead. What the clients were told is then checked
// against what the brokers hold.
//
//	go test ./internal/kafka/sim -runs 1000
//	go test ./internal/kafka/sim -seed 417 -runs 1 -count 20
//
// A seed fixes the load and the faults, but not how Go schedules goroutines
// within one instant, so a failure may need a few runs to show again.
package sim
