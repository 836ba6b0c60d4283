"""Owns every session, and runs its turns for whichever client is attached."""
