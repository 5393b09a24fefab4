// Culvert puts one address in front of a Kafka or Pulsar cluster.
package main

import (
	"os"

	"culvert/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
