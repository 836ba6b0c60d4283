"""What the sandbox knows of git. It never runs git, which would obey a repository's config."""
