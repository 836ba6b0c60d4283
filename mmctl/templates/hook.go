// A preToolCall hook for bash: refuses the commands that config.forbidden lists.
// It runs as a WASI module, so build it again after each change.
package main

import (
	"encoding/json"
	"log"
	"os"
	"slices"
	"strings"
)

// The fields that this hook needs, out of the JSON object that mm sends on stdin.
type event struct {
	// Every command of the line as a list of words, even inside sudo or sh -c.
	Commands [][]string
	// From this hook's entry in the agent file.
	Config struct{ Forbidden []string }
}

// Print one JSON object to decide, or nothing to let the call go on. Debug on stderr.
// If the hook exits with an error, mm refuses the call.
func main() {
	var call event
	if err := json.NewDecoder(os.Stdin).Decode(&call); err != nil {
		log.Fatal(err)
	}
	if call.Config.Forbidden == nil {
		log.Fatal("config.forbidden is missing")
	}
	for _, command := range call.Commands {
		for _, forbidden := range call.Config.Forbidden {
			if matches(command, strings.Fields(forbidden)) {
				// The model reads the reason.
				reply := map[string]string{"action": "deny", "reason": forbidden + " is not allowed here"}
				if err := json.NewEncoder(os.Stdout).Encode(reply); err != nil {
					log.Fatal(err)
				}
				return
			}
		}
	}
}

// matches reports whether the command runs that program with those words, in any order.
func matches(command, words []string) bool {
	for _, word := range words[1:] {
		if !slices.ContainsFunc(command[1:], func(arg string) bool { return gives(arg, word) }) {
			return false
		}
	}
	return command[0] == words[0]
}

// gives finds -f in -uf too, and --force in --force-with-lease.
func gives(arg, word string) bool {
	if strings.HasPrefix(word, "--") {
		return strings.HasPrefix(arg, word)
	}
	if len(word) == 2 && word[0] == '-' {
		return strings.HasPrefix(arg, "-") && !strings.HasPrefix(arg, "--") && strings.Contains(arg, word[1:])
	}
	return arg == word
}
