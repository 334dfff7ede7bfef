"""The scripts that `install` writes for clients whose hooks are JavaScript. Each begins with hooks.js."""
