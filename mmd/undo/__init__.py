"""Records what a question changes in a project, and takes it back."""
