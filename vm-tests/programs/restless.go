// Goroutines whose stacks grow and move, panics and garbage, until its input ends.
package main

import (
	"fmt"
	"io"
	"os"
	"time"
)

func descend(depth int) (sum int) {
	if depth == 0 {
		defer func() { sum = len(fmt.Sprint(recover())) }()
		panic("the bottom")
	}
	return descend(depth-1) + len(make([]byte, depth))
}

func main() {
	expected := descend(1000)
	go func() {
		for results := make(chan int); ; time.Sleep(5 * time.Millisecond) {
			go func() { results <- descend(1000) }()
			if <-results != expected {
				os.Exit(1)
			}
		}
	}()
	fmt.Println("ready")
	io.ReadAll(os.Stdin)
	fmt.Println("sum", expected)
}
