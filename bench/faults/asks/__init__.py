"""Mail that wants one reply: questions to the person, and prompts to workers."""
