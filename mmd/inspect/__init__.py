"""What `mmctl` asks about agents and their past. None of it runs a turn."""
