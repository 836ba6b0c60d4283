// A preToolCall hook that refuses force-pushes, in ordinary Go: encoding/json and regexp.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"regexp"
)

var forbidden = regexp.MustCompile(`\bgit\s+push\b.*(--force|-f\b)`)

type event struct {
	Tool struct {
		Input struct{ Command string }
	}
}

func main() {
	var call event
	if err := json.NewDecoder(os.Stdin).Decode(&call); err != nil {
		log.Fatal(err)
	}
	if forbidden.MatchString(call.Tool.Input.Command) {
		fmt.Println(`{"action":"deny","reason":"no force-pushes"}`)
	}
}
