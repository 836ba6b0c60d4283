#!/bin/sh
# A preToolCall hook that refuses force-pushes, and starts no other process.
read -r event
case $event in
*"git push --force"*) echo '{"action":"deny","reason":"no force-pushes"}' ;;
esac
