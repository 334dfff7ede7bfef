"""What running programs do when a new version is installed under them. docs/guides/upgrading.md describes it."""
