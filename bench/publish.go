package main

import (
	"testing"
	"time"
)

func publish(*testing.T, group, []result, time.Duration) {}
