"""The door to native/: gates, pauses and kills."""
