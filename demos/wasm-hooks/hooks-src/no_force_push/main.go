// A preToolCall hook for bash that refuses force-pushes.
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
)

const denial = `{"action":"deny","reason":"Force-pushing is not allowed. Push a new commit or a new branch."}`

// mm has parsed the line: Commands has the words of every command in it.
type event struct {
	Commands [][]string
}

// forces reports whether an argument of git push lets it overwrite history.
func forces(arg string) bool {
	if strings.HasPrefix(arg, "--") {
		return strings.HasPrefix(arg, "--force") || arg == "--mirror"
	}
	return strings.HasPrefix(arg, "+") || strings.HasPrefix(arg, "-") && strings.Contains(arg, "f")
}

func isForcePush(command []string) bool {
	return command[0] == "git" && slices.Contains(command, "push") && slices.ContainsFunc(command, forces)
}

func main() {
	var call event
	if err := json.NewDecoder(os.Stdin).Decode(&call); err != nil {
		fmt.Fprintln(os.Stderr, "cannot read the event:", err)
		os.Exit(1)
	}
	if slices.ContainsFunc(call.Commands, isForcePush) {
		fmt.Println(denial)
	}
}
