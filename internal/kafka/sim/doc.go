// Package sim tests Culvert by simulation. Pipelining clients that never retry
// write, commit and read through it in virtual time, with real ids or one id, in one of three climates:
//
//   - stormy: connections are cut and stalled at any byte, and brokers hang,
//     restart, close idle connections and hand over what they lead;
//   - slow: brokers and connections only pause, and descriptors run out, so
//     nothing may fail that a direct client would have waited for;
//   - lying: leaders move while one broker serves old metadata, another is at times
//     a stranger, and the third sends Culvert back to its seeds.
//
// What the clients were told is checked against what the brokers hold. Once the
// faults stop, every client must be served again within 40 s.
//
//	go test ./internal/kafka/sim -runs 1000
//	go test ./internal/kafka/sim -seed 417 -runs 1 -count 20
//
// A seed fixes the load and the faults, but not how Go schedules goroutines
// within one instant, so a failure may need a few runs to show again.
package sim
