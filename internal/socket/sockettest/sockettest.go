//go:build linux && (amd64 || arm64)

// Package sockettest looks at the process's pipes for tests.
package sockettest

import "culvert/internal/socket"

// TakePipes returns all the pipes that are to be had.
func TakePipes() (pipes []*socket.Pipe) {
	for p := socket.NewPipe(); p != nil; p = socket.NewPipe() {
		pipes = append(pipes, p)
	}
	return pipes
}

// PipesInUse closes the spare pipes, and counts the others.
func PipesInUse() int {
	spare := TakePipes()
	for _, p := range spare {
		p.Close()
	}
	return socket.MaxPipes() - len(spare)
}
