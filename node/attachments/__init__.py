"""The files that go with a message: their names, their copies in the home, and copying them out again."""
