// Go grows and moves stacks as this recurses.
package main

import (
	"bufio"
	"fmt"
	"os"
)

//go:noinline
func fibonacci(n int) int {
	if n < 2 {
		return n
	}
	return fibonacci(n-1) + fibonacci(n-2)
}

func main() {
	fmt.Println("ready")
	bufio.NewReader(os.Stdin).ReadString('\n')
	fmt.Println(fibonacci(41))
}
