// A preToolCall hook for bash: refuses a command that contains a string of config.forbidden.
// It runs as a WASI module, so build it again after each change.
package main

import (
	"encoding/json"
	"log"
	"os"
	"strings"
)

// The fields that this hook needs, out of the JSON object that mm sends on stdin.
type event struct {
	Tool struct {
		Input struct{ Command string }
	}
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
	for _, text := range call.Config.Forbidden {
		if strings.Contains(call.Tool.Input.Command, text) {
			// The model reads the reason.
			reply := map[string]string{"action": "deny", "reason": text + " is not allowed here"}
			if err := json.NewEncoder(os.Stdout).Encode(reply); err != nil {
				log.Fatal(err)
			}
			return
		}
	}
}
