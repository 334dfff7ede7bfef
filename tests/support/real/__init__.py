"""Running real coding clients against a scripted model, in a sandbox. scene.py puts the parts together."""
