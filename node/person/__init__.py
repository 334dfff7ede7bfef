"""The person: a human's inbox, their answers, and how they are notified."""
