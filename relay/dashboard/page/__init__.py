"""The page, as it is served: plain ES modules and CSS, with no build step."""
