// A preToolCall hook for bash that refuses force-pushes.
//
// It looks at words and knows nothing of quoting, which keeps it short enough to start
// from. bash_guard.zig reads a line as a shell does.
package main

import (
	"encoding/json"
	"fmt"
	"os"
	"path"
	"strings"
)

const denial = `{"action":"deny","reason":"Force-pushing is not allowed. Push a new commit or a new branch."}`

type event struct {
	Tool struct {
		Input struct{ Command string }
	}
}

func endsCommand(r rune) bool {
	return strings.ContainsRune(";&|()`\n", r)
}

// forces reports whether an argument of git push lets it overwrite history.
func forces(arg string) bool {
	if strings.HasPrefix(arg, "--") {
		return strings.HasPrefix(arg, "--force") || arg == "--mirror"
	}
	return strings.HasPrefix(arg, "+") || strings.HasPrefix(arg, "-") && strings.Contains(arg, "f")
}

func isForcePush(command string) bool {
	git, push := false, false
	for _, word := range strings.Fields(command) {
		word = strings.Trim(word, `"'`)
		if push && forces(word) {
			return true
		}
		push = push || git && word == "push"
		git = git || path.Base(word) == "git"
	}
	return false
}

func main() {
	var call event
	if err := json.NewDecoder(os.Stdin).Decode(&call); err != nil {
		fmt.Fprintln(os.Stderr, "cannot read the event:", err)
		os.Exit(1)
	}
	for _, command := range strings.FieldsFunc(call.Tool.Input.Command, endsCommand) {
		if isForcePush(command) {
			fmt.Println(denial)
			return
		}
	}
}
